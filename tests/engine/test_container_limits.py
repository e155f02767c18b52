"""A container's quota bounds the threads and the memory."""

import os
from types import SimpleNamespace

import numpy as np
import proclimits
import pytest

import oprun
from oprun import environment
from oprun.core import limits
from oprun.devices.base import Settings


@pytest.fixture
def container(monkeypatch):
    def forget():
        environment.quota.cache_clear()
        limits.memory_limit.cache_clear()

    def enter(cores=None, memory=None):
        budget = memory and SimpleNamespace(limit=memory)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: cores)
        monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
        forget()

    yield enter
    forget()


@pytest.mark.parametrize(("cores", "threads"), [(0.5, 1), (2.0, 2), (2.5, 3), (96, 64), (None, 64)])
def test_threads_follow_the_cpu_quota(container, cores, threads):
    container(cores=cores)
    assert Settings().thread_count == threads


def test_an_output_over_the_memory_limit_is_refused(container):
    container(memory=10**8)
    inputs = {"X": np.ones((2, 4), "float32"), "SegmentIds": np.array([0, 10**7])}
    with pytest.raises(oprun.InputError, match=r"where memory holds 0\.1 GB"):
        oprun.run("segment_pool", inputs, {}, device="ref")

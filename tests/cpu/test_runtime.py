"""Threads, the memory of results, and the copy that speeds are measured against."""

import os
import signal
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from llvmlite.binding import ExecutionEngine

import oprun
from oprun.catalog import bind
from oprun.core.tensors import Meta
from oprun.devices import Settings, open_device
from oprun.jit import Scratch, copying, crew, kernel, outputs, parallel, settings
from oprun.jit.handoff import add_atomically

pytestmark = pytest.mark.sweep
LARGE = 10**9
POOLED = Meta((300, 500), np.dtype(np.float32))


@kernel
def _visit(work, visits, own, bad_item):
    for item in work:
        own[0] = item
        visits[item] = visits[item] + 1 + (own[0] - item)
        if item == bad_item:
            return True
    return False


def visit(count, nbytes=LARGE, bad_item=-1):
    visits = np.zeros(count, np.int64)
    return parallel(_visit, count, nbytes, visits, Scratch(1, visits.dtype), bad_item), visits


@pytest.fixture(params=[1, 2, 7])
def any_threads(request):
    token = settings.current.set(settings.JitSettings(request.param))
    yield
    settings.current.reset(token)


@pytest.mark.usefixtures("any_threads")
@pytest.mark.parametrize("count", [0, 1, 2, 33, 1_000_003])
@pytest.mark.parametrize("nbytes", [1, LARGE])
def test_every_item_is_visited_once(count, nbytes):
    for _ in range(3):
        found, visits = visit(count, nbytes)
        assert not found
        assert (visits == 1).all()


@pytest.mark.usefixtures("any_threads")
def test_bad_data_is_reported_whichever_thread_meets_it():
    assert all(visit(200_000, bad_item=item)[0] for item in range(0, 200_000, 9973))


@kernel
def _refuse(work, bad_item):
    for item in work:
        if item == bad_item:
            raise ValueError


@pytest.mark.usefixtures("any_threads")
def test_an_exception_in_a_kernel_is_not_lost():
    assert not parallel(_refuse, 200_000, LARGE, -1)
    for item in range(0, 200_000, 9973):
        with pytest.raises(RuntimeError, match="kernel raised"):
            parallel(_refuse, 200_000, LARGE, item)


@kernel
def _mark_scratch(work, own, size):
    """Tells whether anyone else wrote to this thread's scratch."""
    for item in work:
        for at in range(size):
            own[at] = item
        for at in range(size):
            add_atomically(own + at, 1)  # or the compiler would know the answer
        for at in range(size):
            if own[at] != item + 1:
                return True
    return False


@pytest.mark.usefixtures("any_threads")
@pytest.mark.parametrize("size", [1, 16, 1001])
def test_no_two_threads_share_scratch(size):
    assert not parallel(_mark_scratch, 50_000, LARGE, Scratch(size, np.dtype(np.int64)), size)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets threads be placed")
def test_workers_keep_off_the_callers_core_and_leave_the_caller_alone():
    allowed = os.sched_getaffinity(0)
    token = settings.current.set(settings.JitSettings(2))
    visit(100)
    settings.current.reset(token)
    assert os.sched_getaffinity(0) == allowed
    theirs = os.sched_getaffinity(crew._crew._workers[0].native_id)
    assert theirs <= allowed
    assert len(theirs) == max(len(allowed) - 1, 1)


def maxout_agrees(seed):
    x = np.random.default_rng(seed).standard_normal((4, 8, 100, 100), dtype=np.float32)
    out = oprun.run("maxout", {"X": x}, {"groups": 2})["Out"]
    return np.array_equal(out, x.reshape(4, 4, 2, 100, 100).max(axis=2))


def test_several_threads_may_call_at_once():
    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(maxout_agrees, range(60)))


def test_a_forked_child_can_call():
    assert maxout_agrees(0)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        signal.alarm(60)
        try:
            os._exit(0 if maxout_agrees(1) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_while_llvm_works_is_raised_and_spoils_nothing(monkeypatch, tmp_path):
    @kernel
    def one():
        return 1

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return find_module(*arguments)

    # llvmlite uses this only when LLVM calls back.
    find_module = ExecutionEngine._find_module_ptr
    monkeypatch.setenv("OPRUN_CACHE_DIR", str(tmp_path))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            mock.patch.object(ExecutionEngine, "_find_module_ptr", interrupted),
            pytest.raises(KeyboardInterrupt),
        ):
            one()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert one() == 1


@pytest.mark.parametrize(
    "keep",
    [
        lambda array: array,
        lambda array: array[5:, ::2].T[1],
        lambda array: memoryview(array),
        lambda array: array.base,
        lambda array: np.lib.stride_tricks.sliding_window_view(array, (2, 2)),
        lambda array: np.from_dlpack(array),
    ],
)
def test_memory_is_reused_only_when_nothing_refers_to_it(keep):
    first = outputs.allocate(POOLED)
    address, kept = first.ctypes.data, keep(first)
    del first
    second = outputs.allocate(POOLED)
    assert second.ctypes.data != address
    del kept
    assert outputs.allocate(POOLED).ctypes.data == address


def test_idle_memory_is_bounded(monkeypatch):
    def blocks_kept():
        outputs._pool.clear()
        tracemalloc.start()
        try:
            held = [outputs.allocate(POOLED) for _ in range(20)]
            held.clear()
            return tracemalloc.get_traced_memory()[0] // POOLED.nbytes
        finally:
            tracemalloc.stop()

    assert blocks_kept() == outputs.MOST_POOLED_BLOCKS
    monkeypatch.setattr(outputs, "MOST_POOLED_BYTES", 2 * POOLED.nbytes)
    assert blocks_kept() == 2
    monkeypatch.setattr(outputs, "MOST_POOLED_BYTES", POOLED.nbytes - 1)
    assert blocks_kept() == 0


def test_idle_memory_is_given_up_before_more_is_taken():
    outputs._pool.clear()
    tracemalloc.start()
    try:
        outputs.allocate(POOLED)
        larger = outputs.allocate(Meta((301, 500), POOLED.dtype))
        assert tracemalloc.get_traced_memory()[1] < 1.1 * larger.nbytes
    finally:
        tracemalloc.stop()


def test_outputs_start_out_as_the_fill(monkeypatch):
    call = bind("maxout", {"X": np.ones((1, 2, 1, 3), np.float32)}, {"groups": 2})
    monkeypatch.setattr("oprun.ops.pool.cpu.pooling.plan", lambda *_: lambda *_: None)
    cpu = open_device("cpu")
    for fill in cpu.fills:
        assert cpu.run(call, fill)["Out"].tobytes() == bytes([fill] * 12)


@pytest.mark.parametrize("nbytes", [0, 100, 5_000_001])
def test_every_way_of_copying_copies_everything(nbytes, monkeypatch):
    made = []

    def remembered(size):
        made.append(outputs.aligned_bytes(size))
        return made[-1]

    monkeypatch.setattr(copying, "aligned_bytes", remembered)
    for copy in copying.copies(nbytes):
        source, target = made
        target.fill(0xFF)
        copy()
        assert np.array_equal(source, target)
        assert nbytes <= 2 * source.nbytes <= nbytes + 128


def test_the_device_names_its_threads_and_times_a_copy():
    cpu = open_device("cpu", Settings(threads=3))
    assert cpu.describe().endswith("3 threads")
    assert cpu.copy_stopwatch(10**6)(2) > 0

"""Arguments reach a kernel as they were meant, or the launch is refused."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oprun.core.errors import KernelError
from oprun.core.tensors import INDICES
from oprun.cuda import Card, Template
from oprun.cuda.parameters import LaunchError
from oprun.cuda.seam import Rehearsal

SOURCE = Path(__file__).with_name("arguments.cu")
ECHO = Template(SOURCE, "echo")
DIVIDE = Template(SOURCE, "divide", Ix=INDICES)
DISGUISED = Template(SOURCE, "disguised")
FLOAT64 = np.dtype(np.float64)


def echo_arguments(card):
    values = card.upload(np.array([9, 0, 0.25], np.float32)[::2])
    mixed = {"flag": True, "wide": -(2**40), "few": [7, 8], "values": values}
    return {"out": card.empty((7,), FLOAT64), "single": 1.5, "wide": 2**35, "mixed": mixed}


def test_python_values_arrive_in_their_parameters_types(backend):
    card = Card(backend, poison=0xFF)
    arguments = echo_arguments(card)
    card.launch(ECHO(), 1, 32, *arguments.values())
    card.run()
    assert card.download(arguments["out"]).tolist() == [1.5, 2**35, 1, -(2**40), 8, 0, 0.25]


CARD = Card(Rehearsal(multiprocessors=1))
GOOD = echo_arguments(CARD)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("single", np.float64(1.5)),
        ("single", "1.5"),
        ("wide", np.int32(1)),
        ("wide", 1.0),
        ("wide", 2**63),
        ("out", CARD.empty((7,), np.dtype(np.float32))),
        ("out", CARD.upload(np.zeros(7))),
        ("out", np.zeros(7)),
        ("mixed", GOOD["mixed"] | {"few": [1, 2, 3, 4]}),
        ("mixed", GOOD["mixed"] | {"few": [2**31]}),
        ("mixed", GOOD["mixed"] | {"flag": 1}),
        ("mixed", GOOD["mixed"] | {"extra": 0}),
    ],
)
def test_a_wrong_type_is_refused(name, value):
    with pytest.raises(LaunchError, match=f"{name} of echo"):
        CARD.launch(ECHO(), 1, 32, *(GOOD | {name: value}).values())


def test_a_missing_argument_is_refused():
    with pytest.raises(LaunchError, match="got 3 arguments"):
        CARD.launch(ECHO(), 1, 32, *list(GOOD.values())[:3])


@pytest.mark.parametrize(("blocks", "threads"), [(-1, 32), (2**31, 32), (1, 0), (1, 33), (1, 1056)])
def test_an_impossible_grid_is_refused(blocks, threads):
    with pytest.raises(LaunchError, match="cannot run as"):
        CARD.launch(ECHO(), blocks, threads, *GOOD.values())


def test_an_empty_grid_launches_nothing():
    card = Card(Rehearsal(multiprocessors=1))
    card.launch(ECHO(), 0, 32, *GOOD.values())
    card.run()
    assert card.backend.launches == []


def test_an_instance_that_does_not_ship_is_refused():
    with pytest.raises(LaunchError, match="not declared"):
        DIVIDE(Ix=np.dtype(np.uint8))


@pytest.mark.nvrtc
def test_the_compiler_catches_a_misread_scalar_type(toolkit):
    from oprun.cuda import nvrtc

    with pytest.raises(KernelError, match="the launch would not fit"):
        nvrtc.compile_instances([DISGUISED()], "sm_90")


@pytest.mark.parametrize("dtype", INDICES, ids=str)
@given(data=st.data())
def test_division_by_multiplication_is_exact(backend, dtype, data):
    most = np.iinfo(dtype).max
    by = data.draw(st.integers(1, most) | st.integers(1, 70))
    edges = [0, by - 1, by, most, most // by * by, most // by * by - 1]
    x = np.array([*edges, *np.random.default_rng(by).integers(most, size=26)], dtype)
    card = Card(backend)
    outputs = [card.empty(x.shape, dtype) for _ in range(2)]
    card.launch(DIVIDE(Ix=dtype), 1, 32, card.upload(x), *outputs, by)
    card.run()
    np.testing.assert_array_equal(list(map(card.download, outputs)), np.divmod(x, by))


@pytest.mark.nvrtc
def test_the_cubin_cache_notices_edits_and_damage(toolkit, tmp_path, monkeypatch):
    from oprun.cuda import cubins
    from oprun.cuda.source import Source

    def instance(header):
        (tmp_path / "value.cuh").write_text(f"constexpr int VALUE = {header};")
        template = Template(source, "put")
        template.source = Source(source)
        return template()

    monkeypatch.setenv("OPRUN_CACHE_DIR", str(tmp_path))
    source = tmp_path / "put.cu"
    includes = '#include "common.cuh"\n#include "value.cuh"\n'
    source.write_text(includes + "__global__ void put(int* out) { *out = VALUE; }")
    cubin = cubins.build(instance(1), "sm_90")
    assert cubins.cached(instance(1), "sm_90") == cubin
    assert cubins.cached(instance(1), "sm_80") is None
    assert cubins.cached(instance(2), "sm_90") is None

    (stored,) = (tmp_path / "cuda").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert cubins.cached(instance(1), "sm_90") is None

    monkeypatch.setenv("OPRUN_CACHE_DIR", str(source))  # no folder can be made there
    assert cubins.build(instance(1), "sm_90") == cubin

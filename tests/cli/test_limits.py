"""What is too large is refused before it is allocated. Each runs under caps on memory and time."""

import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_npy_files import archive, with_header
from tests.support import copy_case, oprun_process

pytestmark = pytest.mark.usefixtures("here")
MEMORY = 2 << 30


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return oprun_process(*arguments, preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": "1"})


def assert_refused_under_caps(*arguments, cause):
    done = capped(*arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert cause in done.stderr


def pool(*attrs, shape=(1, 1, 2, 2)):
    np.save("x.npy", np.ones(shape, "float32"))
    return ("pool2d", "-i", "X=x.npy", "-apooling_type=avg", *(f"-a{attr}" for attr in attrs))


@pytest.mark.parametrize("last", [10**12, 2**63 - 1])
def test_huge_segment_id(last):
    np.save("x.npy", np.ones((2, 4), "float32"))
    np.save("ids.npy", np.array([0, last]))
    call = ("segment_pool", "-i", "X=x.npy", "-i", "SegmentIds=ids.npy")
    assert_refused_under_caps(*call, cause=f"Out would be {last + 1}x4 float32")


@pytest.mark.parametrize(
    "attrs",
    [
        ("ksize=1,1", "paddings=1000000000,1000000000"),
        ("ksize=1,1", "paddings=0,1000000000"),
        ("ksize=2000000000,2000000000", "adaptive=true"),
    ],
)
def test_huge_pool_output(attrs):
    assert_refused_under_caps(*pool(*attrs), cause="where memory holds 2.1 GB")


def test_an_output_that_fits_but_whose_check_would_not():
    assert_refused_under_caps(*pool("ksize=16000,16000", "adaptive=true"), cause="reference")


@pytest.mark.parametrize(
    ("attrs", "shape"),
    [
        (("ksize=1,1", "paddings=0,1000000000"), (0, 1, 2, 2)),
        (("ksize=1,2000000000", "paddings=0,1000000000", "strides=1,1000000000"), (1, 1, 2, 2)),
    ],
)
def test_huge_attributes_with_a_small_output_just_run(attrs, shape):
    done = capped(*pool(*attrs, shape=shape))
    assert done.returncode == 0, done.stdout + done.stderr


def test_lying_npy_header():
    Path("x.npy").write_bytes(with_header((10**12,)))
    assert_refused_under_caps("diff", "x.npy", "x.npy", cause="4,000,000,000,000 bytes")


@pytest.mark.parametrize(("claimed", "cause"), [(4 * 10**9, "memory holds"), (10**9, "damaged")])
def test_lying_npz_directory(claimed, cause):
    member = with_header((claimed // 4,))
    content = archive(zipfile.ZIP_DEFLATED, x=member)
    sizes = (struct.pack("<I", size) for size in (len(member), len(member) + claimed))
    Path("x.npz").write_bytes(content.replace(*sizes))
    assert_refused_under_caps("diff", "x.npz", "x.npz", cause=cause)


def test_oversized_manifest():
    with (copy_case("transpose/matrix_float32", "case") / "case.toml").open("ab") as file:
        file.truncate(8 << 30)
    assert_refused_under_caps("verify-all", "case", "-d", "ref", cause="case.toml")


def test_manifest_nested_too_deep():
    manifest = copy_case("transpose/matrix_float32", "case") / "case.toml"
    manifest.write_text(f'op = "transpose"\n[attrs]\naxis = {"[" * 100_000}{"]" * 100_000}\n')
    assert_refused_under_caps("verify-all", "case", "-d", "ref", cause="case.toml")


def test_huge_benchmark_shape():
    call = ("bench", "transpose", "--shape", "1000000,1000000", "-a", "axis=1,0")
    assert_refused_under_caps(*call, cause="memory holds")

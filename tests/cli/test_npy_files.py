"""Each form of .npy file that people bring: the clean file's result, or a clear refusal."""

import contextlib
import io
import os
import pickle
import threading
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun.core.errors import InputError
from oprun.core.tensors import BFLOAT16
from oprun.files import npy
from tests.support import assert_refused, oprun, oprun_json

X = np.arange(6, dtype="float32").reshape(2, 3)
pytestmark = pytest.mark.usefixtures("here")


def saved(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version, allow_pickle=True)
    return stream.getvalue()


def with_header(shape, data=b""):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + data


def archive(compression=zipfile.ZIP_STORED, **members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as file:
        for name, content in members.items():
            file.writestr(f"{name}.npy", content)
    return stream.getvalue()


def transpose(content, *flags, name="x.npy", member="", axis="1,0"):
    if content is not None:
        Path(name).write_bytes(content)
    return oprun("transpose2", "-i", f"X={name}{member}", "-a", f"axis={axis}", "-o", "out", *flags)


def assert_gives(outcome, expected):
    assert outcome.exit_code == 0, outcome.output
    np.testing.assert_array_equal(np.load("out/Out.npy"), expected, strict=True)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(saved(np.asfortranarray(X)), id="fortran"),
        pytest.param(saved(X.astype(">f4")), id="big-endian"),
        pytest.param(saved(X, (2, 0)), id="format 2"),
        pytest.param(saved(X, (3, 0)), id="format 3"),
        pytest.param(with_header("(2L, 3L)", X.tobytes()), id="python 2"),
        pytest.param(archive(x=saved(X)), id="npz"),
        pytest.param(archive(zipfile.ZIP_DEFLATED, x=saved(X)), id="compressed npz"),
    ],
)
def test_accepted_quietly(content):
    outcome = transpose(content)
    assert_gives(outcome, X.T)
    assert outcome.stderr == ""
    np.save("clean.npy", X)
    assert oprun("diff", "x.npy", "clean.npy").exit_code == 0


@pytest.mark.parametrize("name", ["A.NPY", "données 测试.npy", "[red]a=b:c.bin"])
def test_any_name(name):
    outcome = transpose(saved(X), name=name)
    assert_gives(outcome, X.T)
    assert name in outcome.stdout


@pytest.mark.parametrize("dtype", ["float16", "complex64", "bool", "uint16"])
def test_dtype_is_kept(dtype):
    assert_gives(transpose(saved(X.astype(dtype))), X.T.astype(dtype))


def test_rank_0_stays_rank_0():
    assert_gives(transpose(saved(np.array(2.0)), axis="[]"), np.array(2.0))


def test_zero_size_says_that_nothing_was_compared():
    outcome = transpose(saved(X[:0]))
    assert_gives(outcome, X[:0].T)
    assert "0 elements were compared" in " ".join(outcome.stdout.split())


def test_bool_bytes_compare_as_truth():
    np.save("a.npy", np.uint8([255, 0]).view(bool))
    np.save("b.npy", np.array([True, False]))
    assert oprun("diff", "a.npy", "b.npy").exit_code == 0


@pytest.mark.parametrize("stored", [BFLOAT16, "<u2", ">u2"], ids=["ml_dtypes", "paddle", "swapped"])
def test_bfloat16_needs_its_option(stored):
    values = np.array([[3, 4]], BFLOAT16).reshape(1, 2, 1, 1)
    np.save("x.npy", values if stored == BFLOAT16 else values.view("uint16").astype(stored))
    call = ("maxout", "-i", "X=x.npy", "-a", "groups=2")
    assert_refused(oprun(*call), "--bfloat16")
    status, document = oprun_json(*call, "--bfloat16", "X", "-o", "out")
    assert (status, document["results"][0]["outputs"][0]["dtype"]) == (0, "bfloat16")
    assert np.load("out/Out.npy").view(BFLOAT16).item() == 4


def test_diff_reads_bfloat16_beside_other_dtypes():
    for side, value in (("a", 1), ("b", 1 + 2**-7)):
        npy.save_all(Path(side), {"Out": np.array([value], BFLOAT16), "Mask": np.int32([3])})
    _, document = oprun_json("diff", "a", "b", "--bfloat16", "--rtol", "0.01")
    assert document["summary"] == {"pass": 2}
    np.save("wide.npy", np.float32([1]))
    assert oprun("diff", "a/Out.npy", "wide.npy", "--bfloat16", "--any-dtype").exit_code == 0


def test_bfloat16_is_never_a_cast():
    assert_refused(transpose(saved(X), "--bfloat16", "X"), "x.npy", "float32")


def test_archive_members():
    content = archive(first=saved(X), second=saved(-X))
    assert_refused(transpose(content), "first, second")
    assert_refused(transpose(content, member=":third"), "first, second")
    assert_gives(transpose(content, member=":second"), -X.T)


def test_read_only_file_is_left_alone():
    Path("x.npy").write_bytes(saved(X))
    Path("x.npy").chmod(0o444)
    assert not npy.view(Path("x.npy")).flags.writeable
    assert_gives(transpose(None), X.T)
    assert Path("x.npy").read_bytes() == saved(X)


def test_pipe():
    os.mkfifo("x.npy")
    threading.Thread(target=Path("x.npy").write_bytes, args=[saved(X)], daemon=True).start()
    assert_gives(transpose(None), X.T)


def test_second_array_draws_a_warning():
    outcome = transpose(saved(X) + saved(X))
    assert_gives(outcome, X.T)
    assert "x.npy has 152 bytes after its first array" in outcome.stderr


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(X).replace(b"NUMPY\x01", b"NUMPY\x07"), "format 7.0"),
        (saved(X)[:-4], "takes 24 bytes, and there are 20"),
        (saved(X)[:40], "takes 128 bytes, and there are 40"),
        (saved(X)[:7], "cut short"),
        (b"", "is empty"),
        (archive(x=saved(X))[:-30], "cut or damaged .npz"),
        (archive(x=saved(X)).replace(X.tobytes(), X[::-1].tobytes()), "cut or damaged .npz"),
        (with_header((10**12,)), "takes 4,000,000,000,000 bytes"),
        (with_header((2**32, 2**32)), "there are 0"),
        (with_header((0, 2**40, 2**40)), "impossible shape"),
        (with_header((-1, 3)), "impossible shape"),
        (with_header("print(1)"), "damaged header"),
        (archive(x=with_header((10**12,))), "takes 4,000,000,000,000 bytes"),
        (saved(np.array([Trap()])), "Python objects"),
        (pickle.dumps(Trap()), "save a numeric array"),
        (saved(np.zeros(2, [("a", "f4"), ("b", "i4")])), "fields a, b"),
        (saved(np.array(["text"])), "<U4"),
        (b"1,2,3\n4,5,6\n", "not a .npy file"),
        (X.tobytes(), "not a .npy file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(content, cause):
    assert_refused(transpose(content), "x.npy", cause)
    assert_refused(oprun("diff", "x.npy", "x.npy"), "x.npy", cause)
    assert sorted(path.name for path in Path().iterdir()) == ["x.npy"]


def test_complex_is_refused_by_an_op_that_does_not_take_it():
    np.save("x.npy", np.zeros((1, 2, 1, 1), "complex64"))
    assert_refused(oprun("maxout", "-i", "X=x.npy", "-a", "groups=2"), "X is complex64")


def test_missing_file_and_folder():
    assert_refused(transpose(None), "x.npy", "No such file")
    Path("x.npy").mkdir()
    assert_refused(transpose(None), "x.npy", "directory")


@settings(max_examples=300)
@given(
    content=st.sampled_from([saved(X), archive(zipfile.ZIP_DEFLATED, x=saved(X))]),
    edits=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_damaged_file_loads_or_is_refused(tmp_path_factory, content, edits):
    damaged = bytearray(content)
    for at, byte in edits:
        damaged[at % len(damaged)] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.npy"
    path.write_bytes(damaged)
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        assert npy.load(path).nbytes <= X.nbytes

"""Tensors in .npy and .npz files, as people bring them."""

import contextlib
import io
import math
import re
import stat
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np

from oprun.core import limits
from oprun.core.errors import InputError, InputWarning
from oprun.core.tensors import BFLOAT16, Array, DType, Shape, as_tensor, shape_text
from oprun.files.atomic import staged

_NPY_MAGIC = np.lib.format.MAGIC_PREFIX
_LFS_POINTER = b"version https://git-lfs"
_BLOCK = 1 << 24


class _Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def load(path: Path, *, bfloat16: bool = False) -> Array:
    """The tensor in C order and native byte order. `FILE:NAME` picks a member of an archive."""
    array = as_tensor(_read(path, bfloat16, mapped=False))
    if bfloat16 and array.dtype != BFLOAT16:
        raise InputError(
            f"{path} is marked bfloat16 but holds {array.dtype}, not uint16; drop the mark"
        )
    return array


def view(path: Path, *, bfloat16: bool = False) -> Array:
    """The tensor as it is stored, left on disk where that is possible.

    `bfloat16` applies only if the file can hold it, so it may be said of a folder with a Mask.
    """
    return _read(path, bfloat16, mapped=True)


def write(path: Path, array: Array) -> None:
    """bfloat16 is stored as its bits in uint16, as Paddle does."""
    stored = as_tensor(array.view(np.uint16) if array.dtype == BFLOAT16 else array)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(stored))
        # numpy.save does not notice when a full disk cuts off its last few kilobytes.
        file.write(stored.reshape(-1).view(np.uint8).data)


def save_all(folder: Path, tensors: Mapping[str, Array]) -> None:
    """Write SLOT.npy for each. No file is replaced until all have been written."""
    with contextlib.ExitStack() as drafts:
        for slot, array in tensors.items():
            write(drafts.enter_context(staged(folder / f"{slot}.npy")), array)


def split_member(path: Path) -> tuple[Path, str | None]:
    file, colon, member = str(path).rpartition(":")
    if colon and not path.exists() and Path(file).is_file():
        return Path(file), member
    return path, None


def _read(path: Path, bfloat16: bool, mapped: bool) -> Array:
    try:
        with _opened(*split_member(path)) as (stream, length, on_disk):
            header = _read_header(stream, length)
            dtype = _tensor_dtype(header.dtype, bfloat16)
            surplus = length - stream.tell() - header.nbytes
            if surplus < 0:
                raise InputError(
                    f"is cut short, or its header is wrong: {shape_text(header.shape)} "
                    f"{header.dtype} takes {header.nbytes:,} bytes, and there are "
                    f"{header.nbytes + surplus:,}; copy or save it again"
                )
            if surplus:
                message = f"{path} has {surplus:,} bytes after its first array; they are ignored"
                warnings.warn(message, InputWarning, stacklevel=1)
            array = _read_data(stream, header, mapped and on_disk)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{path} is a cut or damaged .npz ({error}); copy it again") from None
    if dtype == BFLOAT16:
        return (array if array.dtype.isnative else as_tensor(array)).view(BFLOAT16)
    return array


@contextlib.contextmanager
def _opened(path: Path, member: str | None) -> Iterator[tuple[IO[bytes], int, bool]]:
    """The bytes of one .npy, their number, and whether they lie on disk as they are."""
    if stat.S_ISCHR(path.stat().st_mode):
        raise InputError("is a device, not a .npy file")
    with path.open("rb") as file:
        stream: IO[bytes] = file if file.seekable() else io.BytesIO(file.read())
        length = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        is_archive = stream.read(2) == b"PK"
        stream.seek(0)
        if is_archive:
            with zipfile.ZipFile(stream) as archive:
                entry = _choose_member(archive, member)
                with archive.open(entry) as inner:
                    yield inner, entry.file_size, False
        elif member is not None:
            raise InputError(f"names a member, but {path} is not an .npz archive")
        else:
            yield stream, length, stream is file


def _choose_member(archive: zipfile.ZipFile, member: str | None) -> zipfile.ZipInfo:
    entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
    if member is None and len(entries) == 1:
        (member,) = entries
    if member is None or member.removesuffix(".npy") not in entries:
        raise InputError(
            f"is an archive of {', '.join(entries) or 'nothing'}; name one of them as FILE:NAME"
        )
    return entries[member.removesuffix(".npy")]


def _read_header(stream: IO[bytes], length: int) -> _Header:
    start = stream.read(len(_LFS_POINTER))
    if not start:
        raise InputError("is empty; save the array again")
    if start == _LFS_POINTER:
        raise InputError("is a git-lfs pointer, not the data; run `git lfs pull`")
    if re.match(rb"\x80[\x02-\x05]", start):
        raise InputError("is a pickle, which is never loaded; save a numeric array with numpy.save")
    if not start.startswith(_NPY_MAGIC):
        raise InputError("is not a .npy file; save the array with numpy.save")
    version = tuple(start[6:8])
    if len(version) == 2 and version not in ((1, 0), (2, 0), (3, 0)):
        raise InputError(f"has .npy format {version[0]}.{version[1]}; save it as 1.0, 2.0 or 3.0")
    end = 10 if version == (1, 0) else 12
    needed = end + int.from_bytes(start[8:end], "little")
    if needed > length:
        raise InputError(
            f"is cut short: its header takes {needed:,} bytes, and there are {length:,}; "
            "copy or save it again"
        )
    if needed > limits.NPY_HEADER_BYTES:
        raise InputError(f"has a header of {needed:,} bytes, which no tensor needs; save it again")
    stream.seek(8)
    # 3.0 differs from 2.0 only in how it spells field names, and fields are refused.
    reader = (
        np.lib.format.read_array_header_1_0 if end == 10 else np.lib.format.read_array_header_2_0
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # about headers from Python 2
            header = _Header(*reader(stream))
    except (ValueError, TypeError, SyntaxError, TokenError, LookupError, RecursionError):
        raise InputError("has a damaged header; save the array again") from None
    sizes = header.shape
    if (
        len(sizes) > limits.NPY_RANK
        or any(type(size) is not int or size < 0 for size in sizes)
        or (0 in sizes and math.prod(filter(None, sizes)) > limits.ELEMENTS)
    ):
        raise InputError(f"has the impossible shape {sizes} in its header; save it again")
    return header


def _tensor_dtype(stored: DType, bfloat16: bool) -> DType:
    if stored.hasobject:
        raise InputError("holds Python objects, which are never loaded; save a numeric array")
    if stored.names:
        raise InputError(f"has the fields {', '.join(stored.names)}; save one as a plain array")
    raw_pairs = stored.kind == "V" and stored.itemsize == 2 and not stored.shape
    if bfloat16 and (raw_pairs or (stored.kind == "u" and stored.itemsize == 2)):
        return BFLOAT16
    if raw_pairs:
        raise InputError(
            "holds raw 2-byte items; if they are bfloat16, say so with --bfloat16, "
            'or in case.toml with bfloat16 = ["SLOT"]'
        )
    if stored.kind not in "biufc":
        raise InputError(f"holds {stored}, not numbers; save a numeric array")
    return stored


def _read_data(stream: IO[bytes], header: _Header, mapped: bool) -> Array:
    shape, dtype = header.shape[:: -1 if header.fortran_order else 1], header.dtype
    array: Array
    if mapped and header.nbytes:
        array = np.asarray(np.memmap(stream, dtype, "r", stream.tell(), math.prod(shape)))
    else:
        limits.require_bytes(header.nbytes, f"holds {shape_text(header.shape)} {dtype}")
        # Untouched pages cost nothing, so an archive that lies about its size costs little.
        raw = np.empty(header.nbytes, np.uint8)
        for start in range(0, raw.size, _BLOCK):
            wanted = min(_BLOCK, raw.size - start)
            block = stream.read(wanted)
            if len(block) < wanted:
                raise EOFError(
                    f"{raw.size:,} bytes were expected, and {start + len(block):,} found"
                )
            raw[start : start + wanted] = np.frombuffer(block, np.uint8)
        array = raw.view(dtype)
    return array.reshape(shape).T if header.fortran_order else array.reshape(shape)

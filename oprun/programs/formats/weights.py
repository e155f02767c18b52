"""Reads and writes the weights of a saved program. They are raw tensors: nothing is unpickled."""

import contextlib
import math
import re
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from oprun.core.errors import InputError
from oprun.core.tensors import Array, as_tensor, fits, shape_text

from ..graph import MAX_DECLARED_RANK, DamagedError, Program, Variable
from . import schema
from .writing import DTYPE_NUMBERS

_LONGEST_HEADER = 4096
_WEIGHT_NAMES = re.compile(
    r"(.*\.pdi?params|(.*[._])?(params|weights|variables)_*)(\.(bin|npz|pkl|zip|tar|t?gz|xz|bz2))*",
    re.IGNORECASE,
)
_PROGRAM_NAMES = re.compile(r".*\.pdmodel|_*model_*", re.IGNORECASE)
# A version and a count of sequence levels, a version, and the length and first key of a header.
_TENSOR_START = re.compile(rb"\0{16}..\0\0\x08", re.DOTALL)


def combined_file(program: Program) -> Path | None:
    """By Paddle's usual names, or else the only file of tensors that nothing else claims."""
    files = [path for path in _listed(program.path.parent) if path.is_file()]
    by_name = {file.name.lower(): file for file in files} | {file.name: file for file in files}
    own = f"{program.path.stem}.pdiparams"
    for name in (own, own.lower(), "__params__", "params", "__variables__"):
        if name in by_name:
            return by_name[name]
    if _has_own_files(program, program.path.parent):
        return None
    found = [file for file in files if _holds_weights(file) and file.suffix.lower() != ".pdparams"]
    if len(found) != 1 or not _starts_with_tensor(found[0]):
        return None
    others = [file for file in files if file != program.path]
    is_claimed = any(
        _PROGRAM_NAMES.fullmatch(file.name) or file == found[0].with_suffix(".json")
        for file in others
        if file != found[0]
    )
    return None if is_claimed else found[0]


def located(program: Program) -> Path | None:
    """The one file, or the folder with a file for each, that holds the weights."""
    folder = program.path.parent
    return combined_file(program) or (folder if _has_own_files(program, folder) else None)


def find(program: Program) -> Path | None:
    """As `located`, but raises `InputError` if something else beside it may be the weights."""
    folder = program.path.parent
    if not program.weights:
        return None
    if found := located(program):
        return found
    if near := [p.name for p in _listed(folder) if _may_hold_weights(program, p)]:
        raise InputError(
            f"{folder} holds what may be the weights of {program.path.name} "
            f"({', '.join(near[:5])}); name them with --weights, or give --seed-weights"
        )
    return None


def _listed(folder: Path) -> list[Path]:
    """Without hidden files, such as the ._NAME that macOS puts beside each."""
    return sorted(folder.glob("[!.]*"))


def _has_own_files(program: Program, folder: Path) -> bool:
    return any(_own_file(folder, variable) for variable in program.weights)


def _may_hold_weights(program: Program, path: Path) -> bool:
    if not path.is_dir():
        return path != program.path and _holds_weights(path)
    names = [entry.name for entry in _listed(path)]
    has_pir = any(name.removesuffix(".pdiparams") + ".json" in names for name in names)
    if has_pir or any(map(_PROGRAM_NAMES.fullmatch, names)):
        return False  # another model's folder
    known = {variable.name for variable in program.weights}
    return any(name in known or _WEIGHT_NAMES.fullmatch(name) for name in names)


def _holds_weights(path: Path) -> bool:
    """The name counts too, for a pickle, a cut-off download or a dangling link."""
    return bool(_WEIGHT_NAMES.fullmatch(path.name)) or _starts_with_tensor(path)


def _starts_with_tensor(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_TENSOR_START.match(file.read(32)))
    return False


def load(program: Program, source: Path) -> dict[Variable, Array]:
    """The arrays stay on disk."""
    if not source.is_dir():
        return _read_file(source, program.weights)
    found: dict[Variable, Array] = {}
    for variable in program.weights:
        file = _own_file(source, variable)
        if file is None:
            raise InputError(
                f"{source} has no file for the weight {variable.name}; "
                "give --weights the folder that holds them all, or their combined file"
            )
        found |= _read_file(file, [variable])
    return found


def _own_file(folder: Path, variable: Variable) -> Path | None:
    """A name from the program must not lead out of the folder."""
    name = Path(variable.name)
    if name.is_absolute() or ".." in name.parts or not variable.name.isprintable():
        return None
    is_short = all(len(part.encode()) < 256 for part in name.parts) and len(name.parts) < 16
    return folder / name if is_short and (folder / name).is_file() else None


def _read_file(path: Path, wanted: list[Variable]) -> dict[Variable, Array]:
    try:
        with path.open("rb") as file:
            if file.read(1) == b"\x80":
                raise DamagedError(
                    "it is a pickle, which is never loaded; export the model with paddle.jit.save"
                )
            mapped = np.memmap(file, np.uint8, "r") if file.tell() else np.empty(0, np.uint8)
            file.seek(0)
            found = {variable: _read_tensor(file, mapped, variable) for variable in wanted}
            if file.read(1):
                raise DamagedError("it holds more tensors than the program has weights")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DamagedError as error:
        raise InputError(f"{path} does not hold this program's weights: {error}") from None
    return found


def _read_tensor(file: BinaryIO, mapped: Array, variable: Variable) -> Array:
    """A version, sequence offsets, a version, a `Tensor` message, and the data."""

    def skip(count: int) -> Array:
        start = file.tell()
        if not 0 <= count <= len(mapped) - start:
            raise DamagedError(f"it ends inside {variable.name}")
        file.seek(start + count)
        return np.asarray(mapped[start : start + count])

    def unpack(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, skip(struct.calcsize(layout)).tobytes())

    version, levels = unpack("<IQ")
    if version or levels > 8:
        raise DamagedError(f"no tensor begins where {variable.name} should")
    for _ in range(levels):
        skip(*unpack("<Q"))
    _, length = unpack("<Ii")
    try:
        header = schema.message("Tensor", skip(min(length, _LONGEST_HEADER)).tobytes())
    except DecodeError:
        raise DamagedError(f"the header of {variable.name} is corrupt") from None
    shape, dtype, declared = tuple(header.shape), schema.DTYPES.get(header.dtype), variable.shape
    if dtype is None or min(shape, default=0) < 0 or len(shape) > MAX_DECLARED_RANK:
        raise DamagedError(f"the header of {variable.name} is corrupt")
    # Paddle 2.5 turned tensors of shape [1] into scalars, so those two count as alike.
    if not fits(shape or (1,), declared or (1,)):
        raise DamagedError(
            f"{variable.name} is {shape_text(shape)} there, "
            f"and {shape_text(declared or ())} in the program"
        )
    return skip(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def write(path: Path, arrays: list[Array]) -> None:
    with path.open("wb") as file:
        for array in map(as_tensor, arrays):
            header = schema.message("Tensor")
            header.dtype = DTYPE_NUMBERS[array.dtype]
            header.shape.extend(array.shape)
            encoded = header.SerializeToString()
            file.write(struct.pack("<IQIi", 0, 0, 0, len(encoded)) + encoded)
            file.write(array.reshape(-1).view(np.uint8).data)

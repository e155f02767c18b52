"""Finds a saved program, and tells its format by its content."""

from pathlib import Path

from oprun.errors import InputError

from .graph import MAX_BYTES, DamagedError, OversizedError, Program

_PROGRAM_NAMES = ("__model__", "model", "*.pdmodel", "*.json")
_OTHER_FILES = {
    b"\0\0\0\0": "it holds weights",
    b"\x80": "it is a pickle, such as a .pdparams of weights, and holds no program",
    b"\x93NUMPY": "it is a NumPy array",
    b"PK": "it is a zip archive; unpack it first",
    b"\x1f\x8b": "it is a gzip archive; unpack it first",
    b"version https://git-lfs": "it is a Git LFS pointer; run git lfs pull first",
}
_REMEDY = "Give the __model__, .pdmodel or .json that Paddle saved, or its folder"


def load(path: Path) -> Program:
    """`path` is the program's file, its folder, or the prefix that Paddle 2 and 3 save under."""
    try:
        path = _find(path)
        program = _read(path)
        if not program.ops:
            raise DamagedError("it has no ops")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DamagedError as error:
        raise InputError(f"{path} is not a Paddle program: {error}. {_REMEDY}") from None
    except OversizedError as error:
        raise InputError(f"{path} is beyond oprun's limits: {error}") from None
    return program


def _find(path: Path) -> Path:
    if path.is_dir():
        named = [file for name in _PROGRAM_NAMES for file in sorted(path.glob(name))]
    elif not path.exists():
        named = [path.parent / f"{path.name}{suffix}" for suffix in (".pdmodel", ".json")]
    else:
        return path
    found = [file for file in named if file.is_file() and not _is_other_json(file)]
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"{path} holds several programs ({names}); name the one to check")
    if not found and path.is_dir():
        raise InputError(f"{path} holds no __model__, .pdmodel or PIR .json; name the file")
    return found[0] if found else path


def _is_other_json(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix == ".json" and b'"base_code"' not in stream.read(4096)


def _read(path: Path) -> Program:
    if path.exists() and not path.is_file():
        raise DamagedError("it is not a regular file")
    with path.open("rb") as stream:
        start = stream.read(64)
        for signature, what in _OTHER_FILES.items():
            if start.startswith(signature):
                raise DamagedError(what)
        if path.stat().st_size > MAX_BYTES:
            raise OversizedError(f"it is larger than {MAX_BYTES >> 20} MiB")
        encoded = start + stream.read()
    # A ProgramDesc begins with a line feed, and its next byte may well be a brace.
    if start.lstrip().startswith(b"{") and (start[0] != 0x0A or b'"base_code"' in start):
        from . import pir

        return pir.read(path, encoded)
    if not start.startswith(b"\x0a"):
        raise DamagedError("it is neither a ProgramDesc nor PIR JSON" if start else "it is empty")
    from . import desc

    return desc.read(path, encoded)

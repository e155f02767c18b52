"""Finds a saved program, and tells its format by its content."""

from fnmatch import fnmatchcase
from pathlib import Path

from oprun.core.errors import InputError

from .graph import MAX_BYTES, DamagedError, OversizedError, Program

_PROGRAM_NAMES = ("__model__", "model", "*.pdmodel", "*.json")
_OTHER_FILES = {
    b"\0\0\0\0": "it holds weights",
    b"\x80": "it is a pickle, such as a .pdparams of weights, and holds no program",
    b"\x93NUMPY": "it is a NumPy array",
    b"PK": "it is a zip archive; unpack it first",
    b"\x1f\x8b": "it is a gzip archive; unpack it first",
    b"BZh": "it is a bzip2 archive; unpack it first",
    b"\xfd7zXZ": "it is an xz archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "it is a Zstandard archive; unpack it first",
    b"\0\x05\x16\x07": "it holds what macOS noted about another file",
    b"version https://git-lfs": "it is a Git LFS pointer; run git lfs pull first",
}
_TAR_MARK = slice(257, 262)
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".zip")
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
        named = [file for file in _files(path) if _is_named_as_program(file)]
    elif not path.exists() and path.parent.is_dir():
        named = [f for f in _files(path.parent) if f.stem == path.name and _is_named_as_program(f)]
    else:
        return path
    found = [file for file in named if not _is_other_json(file)]
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"{path} holds several programs ({names}); name the one to check")
    if not found and path.is_dir():
        archives = [file for file in _files(path) if file.suffix.lower() in _ARCHIVE_SUFFIXES]
        remedy = f"unpack {archives[0].name} first" if archives else "name the file"
        raise InputError(f"{path} holds no __model__, .pdmodel or PIR .json; {remedy}")
    return found[0] if found else path


def _files(folder: Path) -> list[Path]:
    """Without the `._NAME` that macOS writes beside each file that it copies."""
    return [f for f in sorted(folder.iterdir()) if not f.name.startswith("._") and f.is_file()]


def is_program(file: Path) -> bool:
    """Whether `load` would take it for the program of its folder."""
    return _is_named_as_program(file) and not _is_other_json(file)


def _is_named_as_program(file: Path) -> bool:
    return any(fnmatchcase(file.name.lower(), name) for name in _PROGRAM_NAMES)


def _is_other_json(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() == ".json" and b'"base_code"' not in stream.read(4096)


def _read(path: Path) -> Program:
    if path.exists() and not path.is_file():
        raise DamagedError("it is not a regular file")
    with path.open("rb") as stream:
        start = stream.read(_TAR_MARK.stop)
        # A name in a program may put these letters there, but no tar begins as a program does.
        if start[_TAR_MARK] == b"ustar" and not start.startswith((b"\n", b'{"')):
            raise DamagedError("it is a tar archive; unpack it first")
        for signature, what in _OTHER_FILES.items():
            if start.startswith(signature):
                raise DamagedError(what)
        if path.stat().st_size > MAX_BYTES:
            raise OversizedError(f"it is larger than {MAX_BYTES >> 20} MiB")
        encoded = start + stream.read()
    # A ProgramDesc begins with a line feed, and its next byte may well be a brace.
    if start.lstrip().startswith(b"{") and (start[0] != 0x0A or b'"base_code"' in start[:64]):
        from .formats import pir

        return pir.read(path, encoded)
    if not start.startswith(b"\x0a"):
        raise DamagedError("it is neither a ProgramDesc nor PIR JSON" if start else "it is empty")
    from .formats import desc

    return desc.read(path, encoded)

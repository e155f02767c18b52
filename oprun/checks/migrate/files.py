"""The folder that a migration writes: where it may go, the weights, and what lay beside them."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from oprun.core.errors import InputError
from oprun.files import folders
from oprun.programs.formats import weights
from oprun.programs.graph import Program
from oprun.programs.loading import is_program

DESC, PIR, WEIGHTS = "model.pdmodel", "model.json", "model.pdiparams"
_OF_OTHER_MODELS = (".pdiparams", ".pdiparams.info")


def require_free(output: Path, kept: Iterable[Path | None], *, force: bool) -> None:
    """`force` replaces only an earlier result, and nothing that holds one of `kept`."""
    for path in filter(None, kept):
        if any(
            each.is_relative_to(output.resolve())
            for each in (path.resolve(), path.parent.resolve() / path.name)
        ):
            raise InputError(f"{output} holds {path}, which must stay as it is; give another -o")
    if not output.exists():
        return
    if not output.is_dir():
        raise InputError(f"{output} is a file; give -o a folder")
    if not any(output.iterdir()):
        return
    if not any((output / name).is_file() for name in (DESC, PIR)):
        raise InputError(f"{output} is not empty, and holds no migrated model; give another -o")
    if not force:
        raise InputError(f"{output} holds a model already; give --force to replace the folder")


def write_weights(program: Program, source: Path, target: Path) -> None:
    """Byte for byte. A combined file is the separate ones, in the order of their names."""
    weights.load(program, source)
    parts = [source / weight.name for weight in program.weights] if source.is_dir() else [source]
    with target.open("wb") as whole:
        for part in parts:
            with part.open("rb") as stream:
                shutil.copyfileobj(stream, whole)


def beside(program: Program, source: Path | None, named: Path, output: Path) -> dict[Path, Path]:
    """What to copy, by its path in the result. Subfolders count if the user named the folder."""
    home, found = program.path.parent, {}
    own = {program.path, *(home / weight.name for weight in program.weights)}
    own |= {home / source.name} if source and source.parent.samefile(home) else set()
    for at, names in (
        folders.walk(home) if named.is_dir() else [(home, [p.name for p in home.iterdir()])]
    ):
        if at.resolve().is_relative_to(output.resolve()) or not own.isdisjoint((at, *at.parents)):
            continue
        for path in (at / name for name in sorted(names)):
            inside = path.relative_to(home)
            is_hidden = any(part.startswith(".") for part in inside.parts)
            if is_hidden or path in own or not path.is_file():
                continue
            if at != home or not (is_program(path) or path.name.endswith(_OF_OTHER_MODELS)):
                found[inside] = path
    return found


def copy(files: dict[Path, Path], folder: Path) -> None:
    for inside, path in files.items():
        if (folder / inside).exists():
            raise InputError(f"{path} has the name of a file of the result; rename it")
        (folder / inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / inside)

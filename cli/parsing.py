"""What the user typed, as the engine's objects. Imports the engine: load it only when running."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from oprun import cases, catalog
from oprun.cases import Case
from oprun.catalog import bind
from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.errors import InputError, unknown_name
from oprun.core.tensors import Shape
from oprun.files import npy


def assignments(flag: str, typed: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in typed:
        name, equals, value = entry.partition("=")
        name = name.strip()
        if not equals or not name:
            raise InputError(f"{flag} {entry}: write it as NAME=VALUE")
        if name in found:
            raise InputError(f"{flag} sets {name} twice; keep one")
        found[name] = value
    return found


def attrs(op: str, typed: Iterable[str]) -> dict[str, Any]:
    return catalog.signature(op).parse_attrs(assignments("-a", typed))


def input_files(typed: Iterable[str]) -> dict[str, Path]:
    return {slot: Path(file).expanduser() for slot, file in assignments("-i", typed).items()}


def shape(text: str, label: str = "") -> Shape:
    """What follows --shape: sizes with commas or an x between them."""
    sizes = attributes.parse(re.sub("[xX\u00d7]", ",", text), AttrType.INTS)
    if isinstance(sizes, str) or not sizes or not all(0 < size < 2**31 for size in sizes):
        raise InputError(f"--shape {label}{text}: give sizes above 0, such as 1,3,224,224")
    return tuple(sizes)


def named_shapes(typed: Iterable[str]) -> dict[str, Shape]:
    return {name: shape(text, f"{name}=") for name, text in assignments("--shape", typed).items()}


def named_lods(typed: Iterable[str]) -> dict[str, list[list[int]]]:
    """A name that comes again adds a level."""
    found: dict[str, list[list[int]]] = {}
    for entry in typed:
        ((name, text),) = assignments("--lod", [entry]).items()
        offsets = attributes.parse(text, AttrType.INTS)
        if isinstance(offsets, str) or len(offsets) < 2 or not 0 < offsets[-1] < 2**31:
            raise InputError(f"--lod {entry}: give offsets that rise from 0, such as {name}=0,4,13")
        found.setdefault(name, []).append(list(offsets))
    return found


def words(typed: Iterable[str]) -> list[str]:
    """The entries of an option that may be repeated, or hold a list with commas."""
    return [word.strip() for entry in typed for word in entry.split(",") if word.strip()]


def case(
    op: str,
    case_folder: Path | None,
    typed_inputs: Sequence[str],
    typed_attrs: Sequence[str],
    bfloat16: Sequence[str],
) -> Case:
    """The one call that --case, or -i and -a, describe."""
    if case_folder is not None:
        if typed_inputs or typed_attrs or bfloat16:
            raise InputError("--case holds the whole call; drop -i, -a and --bfloat16")
        return stored_case(op, case_folder)
    files, marked = input_files(typed_inputs), words(bfloat16)
    for slot in marked:
        if slot not in files:
            raise unknown_name("--bfloat16 slot", slot, files)
    inputs = {slot: npy.load(file, bfloat16=slot in marked) for slot, file in files.items()}
    name = " ".join(file.name for file in files.values()) or "call"
    return Case(name, bind(op, inputs, attrs(op, typed_attrs)))


def stored_case(op: str, folder: Path) -> Case:
    """A case of `op`, under any of its names, or of one of its gradients."""
    loaded = cases.load(folder.parent if folder == cases.manifest_path(folder.parent) else folder)
    kernels = {catalog.signature(name).kernel for name in catalog.with_gradients(op)}
    if loaded.call.op == op and loaded.call.mapping is None:
        raise InputError(f"{folder} holds a call that only Paddle can run; use verify-all")
    if loaded.call.mapping is None or loaded.call.kernel not in kernels:
        raise InputError(f"{folder} is a case of {loaded.call.op}, not of {op}")
    return loaded

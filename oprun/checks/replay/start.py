"""The inputs and weights that a replay starts from: the user's, or else seeded ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from oprun.core.errors import InputError, unknown_name
from oprun.core.slots import Lod, require_lod
from oprun.core.tensors import OPEN, Array, Shape, shape_text
from oprun.programs import seeds
from oprun.programs.formats import weights
from oprun.programs.graph import Program, Variable
from oprun.programs.infer import check_input_shapes
from oprun.programs.jobs import Tensor


class Start(NamedTuple):
    tensors: dict[str, Tensor]
    notes: list[str]
    """Where they came from, since a verdict holds only for what was run."""
    seeded: list[str]
    """The names of those that were made up."""
    source: Path | None = None
    """Where the weights were read."""


def gather(
    program: Program,
    given: Mapping[str, Array],
    shapes: Mapping[str, Shape],
    source: Path | None,
    *,
    seed_weights: bool = False,
    lods: Mapping[str, Lod] = {},
) -> Start:
    """`source` holds the weights. Without it, they are looked for beside the program."""
    if source is not None and seed_weights:
        raise InputError("give either --weights or --seed-weights")
    for name in given.keys() & shapes.keys():
        raise InputError(f"input {name} has a file, which sets its shape; drop its --shape")
    known_shapes = {**shapes, **{name: array.shape for name, array in given.items()}}
    check_input_shapes(program, known_shapes)
    shapes = {**_rows_of_sequences(program, lods, known_shapes), **shapes}
    seeder = seeds.Seeder(program, _batch(program, known_shapes))
    start = Start({}, [], [])
    for name, variable in program.inputs.items():
        if name in given:
            start.tensors[name] = _checked(variable, given[name])
        else:
            start.tensors[name] = seeder.input(variable, shapes)
    start.tensors.update(_with_lods(program, start.tensors, lods))
    if seeded := [name for name in program.inputs if name not in given]:
        start.seeded.extend(seeded)
        sizes = (f"{name} ({shape_text(start.tensors[name].array.shape)})" for name in seeded)
        start.notes.append(f"Seeded inputs: {', '.join(sizes)}.")
    if any(OPEN in (program.inputs[n].shape or ())[1:] for n in seeded if n not in shapes):
        start.notes.append("Open sizes were guessed, and others may differ: give yours by --shape.")
    if source is None and not seed_weights:
        source = weights.find(program)
    if source is not None:
        loaded = weights.load(program, source)
        start.tensors.update({variable.name: Tensor(array) for variable, array in loaded.items()})
        start.notes.append(f"Weights: {source}.")
    elif program.weights:
        start.tensors.update({weight.name: seeder.weight(weight) for weight in program.weights})
        start.seeded.extend(weight.name for weight in program.weights)
        why = "as asked" if seed_weights else "none were given, or found beside the model"
        start.notes.append(f"Seeded weights: {why}.")
    return start._replace(source=source)


def checked_inputs(
    program: Program, given: Mapping[str, Array], lods: Mapping[str, Lod]
) -> dict[str, Tensor]:
    """All of a model's inputs, with none made up."""
    check_input_shapes(program, {name: array.shape for name, array in given.items()})
    if missing := [name for name in program.inputs if name not in given]:
        raise InputError(f"the input {missing[0]} is missing")
    inputs = {name: _checked(variable, given[name]) for name, variable in program.inputs.items()}
    return inputs | _with_lods(program, inputs, lods)


def _with_lods(
    program: Program, inputs: Mapping[str, Tensor], lods: Mapping[str, Lod]
) -> dict[str, Tensor]:
    for name, lod in lods.items():
        if name not in program.inputs:
            raise unknown_name("input with sequences", name, program.inputs)
        try:
            require_lod(lod, next(iter(inputs[name].array.shape), 0))
        except InputError as error:
            raise InputError(f"input {name}: {error}") from None
        if (levels := program.inputs[name].lod_level) not in (0, len(lod)):
            raise InputError(f"input {name} takes {levels} levels of sequences, not {len(lod)}")
    return {name: Tensor(inputs[name].array, lod) for name, lod in lods.items()}


def _rows_of_sequences(
    program: Program, lods: Mapping[str, Lod], known: Mapping[str, Shape]
) -> dict[str, Shape]:
    """A seeded input has as many rows as its offsets say."""
    return {
        name: (lods[name][-1][-1], *shape[1:])
        for name, variable in program.inputs.items()
        if name in lods and name not in known
        if (shape := variable.shape or ())[:1] == (OPEN,) and OPEN not in shape[1:]
    }


def _batch(program: Program, shapes: Mapping[str, Shape]) -> int:
    for name, shape in shapes.items():
        variable = program.inputs[name]
        if (variable.shape or ())[:1] == (OPEN,):
            return 1 if variable.lod_level else max(shape[0], 1)
    return seeds.BATCH


def _checked(variable: Variable, array: Array) -> Tensor:
    if array.dtype != variable.dtype:
        raise InputError(
            f"input {variable.name} is {array.dtype}, and the model takes {variable.dtype}; "
            "convert it with astype"
        )
    return seeds.with_sequences(variable, array, 1)

"""Follows sizes from a program's inputs to its ops. Where it cannot, the declared shape stands."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from oprun.core.errors import InputError, unknown_name
from oprun.core.tensors import MAX_RANK, OPEN, DType, Shape, shape_text

from .covered import shaped_call
from .facts import MOST_NUMBERS, Fact, Step, UnknownError
from .graph import Op, Program, Variable, fits
from .shape_rules import RULES

_LARGEST_SIZE = 1 << 40
_SHAPE_READERS = ("shape", "shape64", "builtin.combine")
_MAIN_OUTPUTS = ("Out", "Output", "Y", "0")
# A file can give any attribute any type and length, and a rule is not asked to check them.
_NOT_AS_EXPECTED = (UnknownError, ArithmeticError, LookupError, TypeError, ValueError)


def check_input_shapes(program: Program, shapes: Mapping[str, Shape]) -> None:
    """The user may settle an input's open sizes, but the weights are made for the others."""
    for name, shape in shapes.items():
        if name not in program.inputs:
            raise unknown_name("input", name, program.inputs)
        declared = program.inputs[name].shape
        if declared is not None and not fits(shape, declared):
            raise InputError(
                f"input {name} is declared as {shape_text(declared)}, which "
                f"{shape_text(shape)} does not fit; only the sizes marked ? are open"
            )


def follow(program: Program, input_shapes: Mapping[str, Shape]) -> Iterator[Step]:
    """Each op with what is known of its inputs, which holds until the next is asked for."""
    check_input_shapes(program, input_shapes)
    unsteady = _changed_by_bodies(program)
    # Paddle saves the shape of a variable's last write. Lower ranks are counters and states.
    misdeclared = {variable for variable in unsteady if len(variable.shape or ()) > 2}
    facts = {variable: Fact(_all_open(variable), variable.dtype) for variable in misdeclared}
    for name, shape in input_shapes.items():
        if (variable := program.inputs[name]) not in unsteady:
            facts[variable] = Fact(shape, variable.dtype)

    def fact_of(variable: Variable) -> Fact:
        return facts.get(variable) or Fact(variable.shape, variable.dtype)

    for op in program.ops:
        step = Step(op, fact_of)
        yield step
        if _only_passes_on(op):
            continue
        in_doubt = not misdeclared.isdisjoint(op.reads) or _misdeclares(op)
        misdeclared.update(op.writes if in_doubt else ())
        # Paddle has already declared whatever follows from the declared shapes alone.
        has_news = not op.reads or any(v in facts for v in op.reads) or step.name in _SHAPE_READERS
        try:
            found = _outputs(step) if has_news or in_doubt else {}
        except _NOT_AS_EXPECTED:
            found = {}
        for slot, variables in op.outputs.items():
            for variable in variables:
                declared = _all_open(variable) if variable in misdeclared else variable.shape
                followed = Fact() if variable in unsteady else found.get(slot, Fact())
                facts[variable] = _refined(declared, variable.dtype, followed)
                if facts[variable] == Fact(variable.shape, variable.dtype):
                    del facts[variable]


def _all_open(variable: Variable) -> Shape | None:
    return None if variable.shape is None else (OPEN,) * len(variable.shape)


def _misdeclares(op: Op) -> bool:
    """Whether Paddle saved sizes for the op's output that a run need not have."""
    if not (op.inputs.get("X") and op.outputs.get("Out")):
        return False
    before, after = (v.shape or () for v in (op.inputs["X"][0], op.outputs["Out"][0]))
    if op.type == "select_input":
        # It was given the shape of one branch.
        return not all(fits(branch.shape or (), after) for branch in op.inputs["X"])
    if "OutSize" in op.inputs or "Shape" in op.inputs:
        # The sizes are an attribute's, which this tensor overrules.
        return OPEN not in after[1:]
    # Some ops of early releases did arithmetic on the -1 of an open size.
    slides = op.type.endswith("_with_index") and not (
        op.attr("adaptive") or op.attr("global_pooling")
    )
    pairs = zip(before[2:], after[2:], strict=False)
    return any(old == OPEN and (new == 0 or (slides and new > 0)) for old, new in pairs)


def _only_passes_on(op: Op) -> bool:
    return op.type in ("feed", "pd_op.feed", "pd_op.data") or "sub_block" in op.attrs


def _changed_by_bodies(program: Program) -> set[Variable]:
    """A variable that a loop or a branch overwrites has no one size or value."""
    blocks = defaultdict(set, {variable: {0} for variable in program.inputs.values()})
    for op in program.ops:
        for variable in () if _only_passes_on(op) else op.writes:
            blocks[variable].add(op.block)
    return {variable for variable, writers in blocks.items() if len(writers) > 1}


def _outputs(step: Step) -> Mapping[str, Fact]:
    if call := shaped_call(step):
        by_slot = call.output_shapes()
        places = {str(place): slot for place, slot in enumerate(call.rule.outputs)}
        return by_slot | {place: by_slot[slot] for place, slot in places.items() if slot in by_slot}
    if step.name not in RULES:
        return {}
    found = RULES[step.name](step)
    slots = step.op.outputs if step.name == "builtin.split" else _MAIN_OUTPUTS
    return dict.fromkeys(slots, found if isinstance(found, Fact) else Fact(found))


def _refined(declared: Shape | None, dtype: DType | None, found: Fact) -> Fact:
    """What was followed fills only the gaps in what Paddle itself declared."""
    shape = None
    if isinstance(found.shape, tuple) and len(found.shape) <= MAX_RANK:
        shape = tuple(n if type(n) is int and 0 <= n < _LARGEST_SIZE else OPEN for n in found.shape)
    if declared is not None and (shape is None or len(shape) != len(declared)):
        shape = declared
    elif declared is not None and shape is not None:
        shape = tuple(new if old == OPEN else old for old, new in zip(declared, shape, strict=True))
    values = found.values if len(found.values or ()) <= MOST_NUMBERS else None
    if values is not None:
        values = tuple(_as_number(value, dtype) for value in values)
    return Fact(shape, dtype, values, found.parts)


def _as_number(value: object, dtype: DType | None) -> float | None:
    if not isinstance(value, int | float) or not abs(value) < 1 << 63:
        return None
    return int(value) if dtype is not None and dtype.kind == "i" else value

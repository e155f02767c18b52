"""Whether what an op does differently can get as far as an output, or break an op on the way."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from oprun.core.call import Call
from oprun.core.roles import Role
from oprun.core.slots import slot_of
from oprun.core.tensors import FLOAT64, Meta, shape_text
from oprun.programs import calls, facts, roles
from oprun.programs.ends import reaching_outputs
from oprun.programs.facts import Fact
from oprun.programs.graph import Op, Program
from oprun.programs.infer import Step

from .findings import Finding
from .verdict import Verdict

MOST_CONSEQUENCES = 3


class Consequence(NamedTuple):
    """What becomes of an op's changed output, further on."""

    text: str
    is_sure: bool = True


class Reach:
    def __init__(
        self, program: Program, steps: Sequence[Step], judge: Callable[[Call], Verdict]
    ) -> None:
        self._judge = judge
        self._reaching = reaching_outputs(program) if program.outputs else None
        """None for a program that names no outputs, since anything may be fetched from it."""
        self._consequences: dict[Op, list[Consequence]] = defaultdict(list)
        for step in steps:
            for consequence in self._at(step) if step.changed_inputs else ():
                for source in step.sources:
                    self._consequences[source].append(consequence)

    def consequences(self, op: Op) -> list[Consequence]:
        found = dict.fromkeys(self._consequences.get(op, ()))
        return sorted(found, key=lambda each: not each.is_sure)[:MOST_CONSEQUENCES]

    def excuse(self, step: Step, found: Finding) -> str | None:
        """Why a difference is no change, if it is none."""
        if found.stops or self._reaching is None or step.op in self._consequences:
            return None
        assert step.call is not None
        by_name = calls.output_variables(step.op, step.call)
        touched = [v for name in found.outputs or by_name for v in by_name.get(name, ())]
        if self._reaching.isdisjoint(touched):
            return "which reaches no output"
        before, after = step.before, step.after
        if not (isinstance(before, dict) and isinstance(after, dict)):
            return None
        if before == after and all(map(facts.is_settled, before.values())):
            return "which makes no difference to these values"
        if found.is_sure and found.keeps_values(step.call) and _is_followed(before, after):
            return "which the later ops take either way"
        return None

    def _at(self, step: Step) -> Iterator[Consequence]:
        op, where = step.op, f"{step.op.type} {step.op.label}"
        change = _change(step.changed_inputs[0])
        if roles.role(op) is Role.FETCH:
            yield Consequence(f"The output {op.reads[0].name} {change}")
        elif (plumbing := roles.plumbing(op)) and not plumbing.joins:
            return
        elif isinstance(step.after_moved, str) and not isinstance(step.after, str):
            yield Consequence(f"That breaks {where}, whose input {change}: {step.after_moved}")
        elif step.call is None or step.moved is None or not isinstance(step.after_moved, dict):
            if not isinstance(step.after, str):
                yield Consequence(
                    f"The input of {where} {change}, and oprun cannot follow that", False
                )
        elif more := self._further_causes(step.call, step.moved):
            yield Consequence(
                f"The input of {where} {change}, so it meets {', '.join(more)}", False
            )
        elif _may_take_other_values(step, step.call, step.moved):
            yield Consequence(f"The input of {where} {change}", False)

    def _further_causes(self, call: Call, moved: Call) -> list[str]:
        known = self._judge(call).causes
        findings = self._judge(moved).findings
        return [f.row.id for f in findings if f.row not in known and not f.keeps_values(moved)]


def _is_followed(before: dict[str, Meta], after: dict[str, Meta]) -> bool:
    """Whether the walk saw a difference, and so has looked for its consequences."""
    return before.keys() == after.keys() and any(facts.differs(before[n], after[n]) for n in before)


def _may_take_other_values(step: Step, call: Call, moved: Call) -> bool:
    """A lone number means the same in any shape, and so do sizes. Other tensors may not."""
    if repr(call.settings) != repr(moved.settings):
        return True
    tensors = [name for name in call.inputs if slot_of(name) in call.signature.inputs]
    return any(facts.differs(*(_bare(each.inputs[n]) for each in (call, moved))) for n in tensors)


def _bare(meta: Meta) -> Meta:
    return meta._replace(shape=() if meta.size == 1 else meta.shape, dtype=FLOAT64)


def _change(fact: Fact) -> str:
    before, after = fact.on(is_new=False), fact.on(is_new=True)
    if before.dtype != after.dtype:
        return f"goes from {before.dtype} to {after.dtype}"
    if before.shape != after.shape:
        return f"goes from {_shape(before)} to {_shape(after)}"
    return "holds other values"


def _shape(meta: Meta) -> str:
    return f"the shape {shape_text(meta.shape)}" if meta.ndim else "a scalar"

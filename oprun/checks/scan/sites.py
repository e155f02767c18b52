"""The ops of a program among their neighbours, as fusions see them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from oprun.core.call import Call
from oprun.core.roles import Role
from oprun.core.tensors import UnknownError
from oprun.programs import calls, roles
from oprun.programs.graph import Op, Variable
from oprun.programs.infer import Step
from oprun.releases.rows import Maybe, any_of


@dataclass(eq=False)
class Site:
    """A `serving.Site`."""

    step: Step
    source: "Site | None" = None
    direct_readers: "list[Site]" = field(default_factory=list)

    @property
    def type(self) -> str:
        return calls.legacy_type(self.step.op) or self.step.op.type

    @property
    def call(self) -> Call:
        if self.step.call is None:
            raise UnknownError("the op makes no call")
        return self.step.call

    @property
    def readers(self) -> "list[Site]":
        return [
            found
            for reader in self.direct_readers
            for found in (
                reader.direct_readers if roles.role(reader.step.op) is Role.CARRY else [reader]
            )
        ]

    @property
    def reads_sequences(self) -> bool:
        return any(variable.lod_level for variable in self.step.op.reads)

    @property
    def offsets_are_needed(self) -> Maybe:
        answers: list[Maybe] = []
        bearers = [self]
        for site in bearers:
            held = {variable for variable in site.step.op.writes if variable.lod_level}
            for reader in dict.fromkeys(site.direct_readers):
                op, call = reader.step.op, reader.step.call
                if held.isdisjoint(op.reads):
                    continue
                if call is None:
                    answers.append(roles.role(op) is Role.FETCH or None)
                    continue
                slots = (call.signature.legacy_names[name] for name in call.kernel.sequences)
                answers += [not held.isdisjoint(op.inputs.get(slot, ())) for slot in slots]
                if reader.source is site and not roles.drops_lod(call.op, None):
                    bearers.append(reader)
        return any_of(answers)


def sites_of(steps: Sequence[Step]) -> dict[Op, Site]:
    sites: dict[Op, Site] = {}
    writers: dict[Variable, Site | None] = defaultdict(lambda: None)
    for step in steps:
        op = step.op
        site = sites[op] = Site(step)
        for variable in op.reads:
            if writer := writers[variable]:
                writer.direct_readers.append(site)
        slot = "0" if op.is_pir or step.call is None else next(iter(step.call.signature.inputs), "")
        site.source = next((writers[variable] for variable in op.inputs.get(slot, ())), None)
        writers.update(dict.fromkeys(op.writes, site))
    return sites

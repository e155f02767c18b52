"""One call on several devices: the work of `oprun OP` with `-i` or `--case`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oprun import cases
from oprun.cases import Case
from oprun.checks import gaps
from oprun.checks.calls import seeded_backward, upstream_meta
from oprun.checks.context import Context
from oprun.checks.verify import CaseCheck, Criteria
from oprun.compare.backward import backward
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.tensors import Array, Meta, shape_text
from oprun.files import npy
from oprun.results import Run


@dataclass(frozen=True)
class Destination:
    """Where -o saves outputs."""

    folder: Path
    sources: Sequence[Path]
    force: bool

    def refuse_overwriting(self, slots: Sequence[str]) -> None:
        if self.force:
            return
        for path in (self.folder / f"{slot}.npy" for slot in slots):
            if path.exists() and any(s.exists() and path.samefile(s) for s in self.sources):
                raise InputError(f"-o would overwrite the input {path}; pass --force to allow it")
        folder = self.folder.resolve()
        case = folder.parent if folder.name.lower() == cases.EXPECTED else folder
        if cases.manifest_path(case).exists():
            raise InputError(f"-o would write into the case {case}; pass --force to allow it")


def only_runs(case: Case, device_names: Sequence[str], criteria: Criteria) -> bool:
    """Whether the user asks for the outputs of `ref`, and for no comparison."""
    return set(device_names) == {"ref"} and not (criteria.against or case.expected or case.error)


def check_call(
    context: Context,
    case: Case,
    device_names: Sequence[str],
    criteria: Criteria,
    *,
    grad: bool,
    arguments: Sequence[str],
    destination: Destination | None,
) -> Run:
    """`arguments` are the words that give this call on a command line."""
    checks = [CaseCheck(each, criteria) for each in (_with_backward(case) if grad else [case])]
    if destination:
        destination.refuse_overwriting(
            [slot for check in checks for slot in _output_names(check.case.call)]
        )
    run, devices = context.run, context.open_all(device_names)
    only_run = only_runs(case, device_names, criteria)
    one_sided = gaps.OneSidedKernels(criteria.against)
    outputs: dict[str, Array] = {}
    for check in checks:
        for device in devices:
            result = check.on(device)
            result.rerun = context.rerun(*arguments, *["--grad"] * grad, device=device.name)
            run.results.append(result)
            one_sided.see(check.case, device, result)
            returned = device.run(check.case.call) if only_run else check.actual
            if only_run:
                result.reason = "ref is what the others are compared with"
                result.notes = [
                    f"{s}: {shape_text(a.shape)} {a.dtype}" for s, a in returned.items()
                ]
            outputs = dict(returned) | outputs
    if only_run:
        run.accepted |= {"skipped"}
    else:
        run.unchecked += [*gaps.idle_devices(run.results, device_names), *one_sided.gaps()]
        if grad:
            run.unchecked += gaps.missed_forward_calls(run.results, device_names, case.call.op)
            run.unchecked += gaps.missed_gradients(run.results, device_names, case.call.op)
    if destination and outputs:
        npy.save_all(destination.folder, outputs)
        names = ", ".join(f"{slot}.npy" for slot in outputs)
        run.notes.append(f"Saved {names} in {destination.folder}")
    return run


def _output_names(call: Call) -> list[str]:
    produced = {} if call.refusal else call.signature.to_legacy(call.outputs)
    return [*call.signature.outputs, *produced]


def _with_backward(case: Case) -> list[Case]:
    """The call and its gradient's, on the upstream gradient given or else on a seeded one."""
    inputs = dict(case.call.inputs)
    slot = f"{case.call.signature.outputs[0]}@GRAD"
    upstream = inputs.pop(slot, None)
    forward = case.call.replace(inputs=inputs)
    if case.error:
        raise InputError("--grad needs a valid call, and this case must be refused")
    # A transpose's gradient never sees X, so it would take an upstream gradient of any shape.
    if upstream is not None and Meta.of(upstream) != (out := upstream_meta(forward)):
        raise InputError(f"{slot} must be {shape_text(out.shape)} {out.dtype}, as the output is")
    call = seeded_backward(forward) if upstream is None else backward(forward, lambda *_: upstream)
    if call is None:
        raise InputError(f"--grad: {case.call.op} has no gradient for this call")
    return [replace(case, call=forward), Case(case.name, call)]

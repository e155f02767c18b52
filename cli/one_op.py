"""The two things that `oprun OP` does: the op's bundled cases, or one call of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from oprun import cases, catalog
from oprun.cases import Case
from oprun.checks.calls import backward, seeded_backward, upstream_meta
from oprun.checks.verify import CaseCheck, Criteria
from oprun.devices.base import Device
from oprun.errors import InputError
from oprun.files import npy
from oprun.reports import terminal
from oprun.results import Result, Run
from oprun.tensors import Array, shape_text

from .session import Session
from .suite import run_folders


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


def run_bundled(
    session: Session, op: str, grad: bool, devices: Sequence[Device], criteria: Criteria
) -> None:
    wanted = catalog.with_gradients(op) if grad else [op]
    ops = {name for entry in wanted for name in catalog.names_of(entry)}
    everything = cases.find(cases.bundled_folder())
    folders = [folder for folder in everything if cases.read_manifest(folder)["op"] in ops]
    if not folders:
        raise InputError(f"{op} has no bundled case; give a call with -i and -a, or with --case")
    session.show(terminal.show_by_case)
    run_folders(session, folders, devices, criteria)


def run_call(
    session: Session,
    case: Case,
    grad: bool,
    device_names: Sequence[str],
    criteria: Criteria,
    arguments: Sequence[str],
    destination: Destination | None,
) -> None:
    checks = [CaseCheck(each, criteria) for each in (_with_backward(case) if grad else [case])]
    if destination:
        destination.refuse_overwriting(
            [slot for check in checks for slot in catalog.rule(check.case.call.op).outputs]
        )
    devices = session.open_all(device_names)
    only_run = [d.name for d in devices] == ["ref"] and not (
        criteria.against or case.expected or case.error
    )
    session.show(_show_unchecked if only_run else terminal.show_by_output)
    outputs: dict[str, Array] = {}
    for check in checks:
        for device in devices:
            result = check.on(device)
            result.rerun = session.rerun(*arguments, *["--grad"] * grad, device=device.name)
            session.run.results.append(result)
            returned = device.run(check.case.call) if only_run else check.actual
            if only_run:
                _describe_unchecked(result, returned)
            outputs = dict(returned) | outputs
    if only_run:
        session.exit_status = 0
    if destination and outputs:
        npy.save_all(destination.folder, outputs)
        names = ", ".join(f"{slot}.npy" for slot in outputs)
        session.run.notes.append(f"Saved {names} in {destination.folder}")


def _with_backward(case: Case) -> list[Case]:
    """The call and its gradient's, on the upstream gradient given or else on a seeded one."""
    rule = catalog.rule(case.call.op, case.call.inputs)
    inputs = dict(case.call.inputs)
    slot = f"{rule.outputs[0]}@GRAD"
    upstream = inputs.pop(slot, None)
    forward = case.call._replace(inputs=inputs)
    if case.error:
        raise InputError("--grad needs a valid call, and this case must be refused")
    # A transpose's gradient never sees X, so it would take an upstream gradient of any shape.
    if upstream is not None and (upstream.shape, upstream.dtype) != (out := upstream_meta(forward)):
        raise InputError(f"{slot} must be {shape_text(out.shape)} {out.dtype}, as the output is")
    call = seeded_backward(forward) if upstream is None else backward(forward, lambda *_: upstream)
    if call is None:
        raise InputError(f"--grad: {case.call.op} has no gradient for this call")
    return [Case(case.name, forward, case.expected), Case(case.name, call)]


def _describe_unchecked(result: Result, outputs: Mapping[str, Array]) -> None:
    result.reason = "ref is what the others are compared with"
    result.notes = [f"{slot}: {shape_text(a.shape)} {a.dtype}" for slot, a in outputs.items()]


def _show_unchecked(console: Console, run: Run) -> None:
    for result in run.results:
        console.print(terminal.text(f"{result.op} on ref gave {', '.join(result.notes)}"))
    for note in (
        *run.notes,
        "Nothing was compared: ref is what other devices are checked against.",
    ):
        console.print(terminal.text(note, "yellow"))

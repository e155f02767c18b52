"""`oprun OP`."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

from . import options
from .session import Session, with_session

_EXAMPLE_WIDTH = 72
_HELP = """Run {op} and diff its outputs.

With no inputs, this checks the bundled cases. With --case, or with -i and -a, it runs that call
and compares it with the case's expected files, or else with --against (default: ref).

\b
Inputs:  {inputs}
Outputs: {outputs}
Attributes:
{attrs}

\b
Examples:
  oprun {op} --device {device}
{example}
"""


def op_command(op: str) -> click.Command:
    @click.command(op, help=_help(op))
    @options.call
    @options.devices(default=options.DEFAULT_DEVICE)
    @options.against
    @click.option("--grad", is_flag=True, help="Add the backward op.")
    @click.option(
        "--output", "-o", type=options.PATH, metavar="DIR", help="Save the outputs as SLOT.npy."
    )
    @options.force
    @options.tolerance
    @options.accept
    @with_session()
    def command(
        session: Session,
        case_folder: Path | None,
        typed_inputs: tuple[str, ...],
        typed_attrs: tuple[str, ...],
        bfloat16: tuple[str, ...],
        device_names: tuple[str, ...],
        against: str | None,
        grad: bool,
        output: Path | None,
        force: bool,
        rtol: float | None,
        atol: float | None,
        accept: tuple[str, ...],
    ) -> None:
        from oprun import catalog
        from oprun.checks.one_call import Destination, check_call, only_runs
        from oprun.checks.suite import verify_bundled
        from oprun.core.errors import InputError
        from oprun.devices import default_devices
        from oprun.reports import terminal

        from . import parsing

        names = device_names or default_devices(op)
        criteria = session.criteria(against, rtol, atol, accept)
        takes_no_input = not catalog.signature(op).required_inputs
        if not (case_folder or typed_inputs or (typed_attrs and takes_no_input)):
            if typed_attrs or bfloat16 or output:
                raise InputError("-a, -o and --bfloat16 need a call: give its inputs with -i")
            session.show(terminal.show_by_case)
            verify_bundled(session, op, names, criteria, grad=grad)
            return
        if output and len(names) > 1:
            raise InputError("-o saves the outputs of one device; give --device once")
        case = parsing.case(op, case_folder, typed_inputs, typed_attrs, bfloat16)
        flags = (("-i", typed_inputs), ("-a", typed_attrs), ("--bfloat16", bfloat16))
        typed = [word for flag, values in flags for value in values for word in (flag, value)]
        arguments = [op, *(["--case", str(case_folder)] if case_folder else typed)]
        destination = None
        if output:
            sources = list(parsing.input_files(typed_inputs).values())
            destination = Destination(output, sources, force)
        only_run = only_runs(case, names, criteria)
        session.show(terminal.show_unchecked_call if only_run else terminal.show_by_output)
        check_call(
            session, case, names, criteria, grad=grad, arguments=arguments, destination=destination
        )

    return command


def _listed(slots: Iterable[str]) -> str:
    return textwrap.fill(", ".join(slots) or "none", _EXAMPLE_WIDTH - 4).replace(
        "\n", "\n" + " " * 9
    )


def _help(op: str) -> str:
    from oprun import catalog
    from oprun.core.declaration import RELEASES
    from oprun.reports.wording import attrs_text

    signature = catalog.signature(op)
    lines = (
        f"  {attr.name} ({attr.type.value}, required)"
        if attr.default is None
        else f"  {attrs_text({attr.name: attr.default})}{'[]' * (attr.default == ())}"
        for attr in signature.attrs
    )
    example = [
        f"-i {slot}{'.0' * (slot in signature.lists)}={signature.kernel_names[slot]}.npy"
        for slot in signature.required_inputs
    ]
    holders = [slot for slots in signature.rule.held.values() for slot in slots]

    def spelled(slot: str) -> str:
        return f"{slot}.0 {slot}.1 ..." if slot in signature.lists else slot

    example += [f"-a {attr.name}=..." for attr in signature.attrs if attr.default is None]
    example_lines = [f"  oprun {op}"]
    for words in (*example, "-o out"):
        if len(example_lines[-1]) + len(words) > _EXAMPLE_WIDTH:
            example_lines.append("   ")
        example_lines[-1] += f" {words}"
    latest = max(signature.declared, default=RELEASES[-1])
    return _HELP.format(
        op=op,
        device="gpu" if catalog.is_tuned(signature.kernel) else f"ref@{latest}",
        inputs=_listed(map(spelled, (*signature.inputs, *holders))),
        outputs=_listed(map(spelled, signature.outputs)),
        attrs="\n".join(lines) or "  none",
        example=" \\\n".join(example_lines),
    )

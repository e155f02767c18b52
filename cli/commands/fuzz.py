"""`oprun fuzz`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oprun.errors import InputError

from .. import generating, options
from ..session import Session, with_session

if TYPE_CHECKING:
    from oprun.checks.fuzz.campaign import Campaign

CASES = 424


@click.command("fuzz")
@options.op_argument
@options.devices(default="cpu")
@options.against
@generating.series(CASES)
@click.option(
    "--large",
    is_flag=True,
    help="Add calls of over 2**24 elements, and of over 2**31 where the op has a one-byte dtype. "
    "Takes minutes and up to 20 GB; slow kernels need a longer --timeout.",
)
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", help="Save each shrunk failure as a case."
)
@options.force
@options.tolerance
@options.accept
@with_session()
def command(
    session: Session,
    op: str,
    device_names: tuple[str, ...],
    against: str | None,
    seed: int | None,
    cases: int,
    large: bool,
    output: Path | None,
    force: bool,
    rtol: float | None,
    atol: float | None,
    accept: tuple[str, ...],
) -> None:
    """Check generated calls, and shrink those that fail.

    OP is an op or `all`. Calls run forward and backward, over every attribute, rank and dtype,
    and are compared with --against (default: ref).

    \b
    Examples:
      oprun fuzz pool2d --device my_kernels.py -o failures
      oprun fuzz all --device paddle --against paddle@old/bin/python
    """
    from oprun.checks.calls import ops_named
    from oprun.checks.fuzz.campaign import Campaign
    from oprun.checks.fuzz.plan import Plan
    from oprun.reports import generated

    ops = ops_named(op)
    if output is not None and output.exists() and not output.is_dir():
        raise InputError(f"-o {output} is a file; name a folder for the failing cases")
    seed = generating.announce_seed(session, seed)
    criteria = session.criteria(against, rtol, atol, accept)
    session.run.totals["failures"] = []
    session.show(generated.show_fuzz)
    for device in session.open_all(device_names or ("cpu",)):
        for name in ops:
            plan = Plan(name, seed, cases, large)
            campaign = Campaign(plan, device, criteria)
            try:
                campaign.explore(session.track(plan.rounds(), name, len(plan.sizes())))
            except InputError as error:
                session.run.bad_input.append(str(error))
            _report(session, campaign, output, force)


def _report(session: Session, campaign: Campaign, output: Path | None, force: bool) -> None:
    from oprun import cases
    from oprun.checks.fuzz.symptoms import elements

    run, plan, device = session.run, campaign.plan, campaign.device.name
    for symptom in session.track(campaign.counts, f"shrinking {plan.op}"):
        shrunk: list[dict[str, Any]] = []
        for case, result in campaign.findings(symptom):
            shrunk.append({"case": case.name, "elements": elements(case.call)})
            if output is None:
                continue
            # With several devices, two may fail on one call in ways that shrink differently.
            taken = sum(r.op == result.op and r.case == case.name for r in run.results)
            folder = output / result.op / (f"{case.name}-{taken + 1}" if taken else case.name)
            try:
                cases.save(case, folder, force=force)
            except InputError as error:
                run.bad_input.append(str(error))
            else:
                result.rerun = session.rerun_case(folder, device)
        kind = {"op": symptom.op, "device": device, "status": symptom.status}
        calls = campaign.counts[symptom]
        run.totals["failures"].append(
            kind | {"cause": symptom.cause, "calls": calls, "shrunk": shrunk}
        )
    for number, result in campaign.results:
        extent = [str(number)] if number <= plan.cases else [str(plan.cases), "--large"]
        arguments = ("fuzz", plan.op, "--seed", str(plan.seed), "--cases", *extent)
        result.rerun = result.rerun or session.rerun(*arguments, device=device)
        run.results.append(result)
    run.notes += campaign.notes

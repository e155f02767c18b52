"""`oprun scan`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from oprun.errors import InputError

from .. import options
from ..session import Session, with_session

if TYPE_CHECKING:
    from oprun.checks.scan.run import Scan


@click.command("scan")
@options.model
@click.option(
    "--from",
    "old",
    metavar="RELEASE",
    help="The release that the model runs on now.  [default: the one that saved it]",
)
@click.option("--to", "new", metavar="RELEASE", required=True, help="The release to move it to.")
@options.shapes
@click.option("--strict", is_flag=True, help="Fail on conditional ops too.")
@click.option(
    "--output",
    "-o",
    type=options.PATH,
    metavar="DIR",
    help="Write each distinct covered op as a case.",
)
@options.force
@with_session(devices=False)
def command(
    session: Session,
    model: Path,
    old: str | None,
    new: str,
    typed_shapes: tuple[str, ...],
    strict: bool,
    output: Path | None,
    force: bool,
) -> None:
    """Find the ops of a model that a new release changes.

    MODEL is a __model__, a .pdmodel or a PIR .json, or its folder. Needs neither Paddle nor
    weights. Ops that oprun has no kernel for are `uncovered`; `oprun replay` checks those too.

    \b
    Examples:
      oprun scan my_model --to 3.3.1
      oprun scan det.pdmodel --from 2.6.2 --to 3.3.1 --shape image=1,3,640,640
    """
    from oprun.checks.scan.run import FAILING, Scan, releases
    from oprun.programs.loading import load
    from oprun.reports.scan import show

    from ..parsing import named_shapes

    program = load(model)
    from_release, to_release, assumptions = releases(program, old, new)
    scanned = Scan(program, from_release, to_release, named_shapes(typed_shapes))
    run = session.run
    run.failing = (*FAILING, "conditional") if strict else FAILING
    run.results, run.totals = scanned.results, scanned.totals()
    run.notes = [*assumptions, *scanned.notes()]
    session.show(show)
    if output is not None:
        _write_cases(session, scanned, output, force)


def _write_cases(session: Session, scanned: Scan, output: Path, force: bool) -> None:
    from oprun import cases
    from oprun.checks.scan.cases import legacy_call

    by_folder = {
        output / f"{call.rule.op}-{op.place}": (op, call)
        for op, call, verdict in scanned.distinct.values()
        if verdict.status != "invalid"
    }
    for folder in by_folder:
        cases.require_free(folder, force=force)
    written = 0
    for folder, (op, call) in session.track(by_folder.items(), "writing cases"):
        try:
            legacy = legacy_call(call)
        except InputError as error:
            session.run.notes.append(f"No case was written for {op.label}: {error}")
            continue
        source = f"op {op.label} of {scanned.program.path.name}, with seeded values"
        cases.save(cases.Case(folder.name, legacy, source=source), folder, force=force)
        written += 1
    session.run.notes.append(f"Cases written to {output}: {written}.")

"""`oprun scan`."""

from __future__ import annotations

from pathlib import Path

import click

from .. import options
from ..session import Session, with_session


@click.command("scan")
@options.model
@click.option(
    "--from",
    "old",
    metavar="RELEASE",
    help="The release that the model runs on now.  [default: the one that saved it]",
)
@click.option("--to", "new", metavar="RELEASE", required=True, help="The release to move it to.")
@click.option(
    "--route",
    "routes",
    metavar="ROUTE",
    multiple=True,
    help="How the model is served: executor, inference, inference-plain, pir, pir-plain, jit or "
    "all. May be repeated.  [default: executor, inference]",
)
@options.shapes
@options.accept
@click.option(
    "--strict",
    is_flag=True,
    help="Also fail on a change that only NaN, infinities or empty tensors meet.",
)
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
    routes: tuple[str, ...],
    typed_shapes: tuple[str, ...],
    accept: tuple[str, ...],
    strict: bool,
    output: Path | None,
    force: bool,
) -> None:
    """Find the ops of a model that a new release changes.

    MODEL is a __model__, a .pdmodel or a PIR .json, or its folder. Needs neither Paddle nor
    weights. Ops that oprun does not know are `uncovered`, and fail the scan unless accepted;
    `oprun replay` checks those too.

    \b
    Examples:
      oprun scan my_model --to 3.3.1
      oprun scan my_model --to 3.3.1 --route pir
      oprun scan det.pdmodel --from 2.6.2 --to 3.3.1 --shape image=1,3,640,640
    """
    from oprun.checks.folders import known_causes
    from oprun.checks.scan.run import Request, scan
    from oprun.compare.causes.likeness import with_rows
    from oprun.reports.scan import show

    from ..parsing import named_shapes

    request = Request(
        new,
        old,
        named_shapes(typed_shapes),
        with_rows(known_causes(accept)),
        strict,
        output,
        force,
        routes,
    )
    session.show(show)
    scan(model, request, session.run, session.track)

"""`oprun migrate`."""

from pathlib import Path
from typing import Any

import click

from .. import options
from ..session import Session, with_session
from . import replay

_AS_IN_REPLAY = (
    *("since", "against", "routes", "configure", "typed_inputs", "typed_lods", "samples"),
    *("typed_shapes", "weights", "seed_weights"),
)


@click.command("migrate")
@options.model
@click.option("--to", metavar="RELEASE", required=True, help="The release to move it to.")
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", required=True, help="The folder to write."
)
@click.option(
    "--format",
    "saved_as",
    type=click.Choice(["pdmodel", "json"]),
    help="json is Paddle 3's own, and needs --device.  [default: that of MODEL]",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Also rewrite for a change that only NaN, infinities or empty tensors meet.",
)
@options.device_option(
    "--device", "-d", help="The new release, as paddle@PYTHON.  [default: ref@ that of --to]"
)
@options.tolerance
@options.accept
@options.force
@with_session()
def command(
    session: Session,
    model: Path,
    to: str,
    output: Path,
    saved_as: str | None,
    strict: bool,
    device: str | None,
    rtol: float | None,
    atol: float | None,
    accept: tuple[str, ...],
    force: bool,
    **given: Any,
) -> None:
    """Write a model that gives the old answers on a new release.

    Rewrites the ops of MODEL that the release changed or removed, and replays the result against
    the original. DIR is written only if it holds. Needs no Paddle, except for --format json.

    \b
    Examples:
      oprun migrate my_model --to 3.3.1 -o migrated
      oprun migrate my_model --to 3.3.1 -o migrated --format json \\
        --device paddle@new/bin/python -i image=x.npy
    """
    from oprun.checks.migrate.run import Request, migrate
    from oprun.reports.migrate import show

    proof = replay.request(model, device or "", **given)
    session.show(show)
    request = Request(proof, to, output, saved_as, strict, force)
    migrate(session, request, session.criteria(rtol=rtol, atol=atol, accept=accept))


command.params[6:6] = [each for each in replay.command.params if each.name in _AS_IN_REPLAY]

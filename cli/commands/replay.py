"""`oprun replay`."""

from pathlib import Path

import click

from .. import options
from ..session import Session, with_session


@click.command("replay")
@options.model
@options.device_option("--against", required=True, help="The old release, as paddle@PYTHON.")
@options.device_option("--device", "-d", required=True, help="The new release, as paddle@PYTHON.")
@click.option(
    "--input",
    "-i",
    "typed_inputs",
    metavar="NAME=FILE",
    multiple=True,
    help="One of the model's inputs, from a .npy file.  [default: seeded]",
)
@options.shapes
@click.option(
    "--weights",
    type=options.PATH,
    metavar="PATH",
    help="Their combined file, or their folder.  [default: those beside the model, or seeded]",
)
@click.option(
    "--seed-weights", is_flag=True, help="Use seeded weights, whatever lies beside the model."
)
@options.tolerance
@options.accept
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", help="Save each failing op as a case."
)
@options.force
@with_session()
def command(
    session: Session,
    model: Path,
    against: str,
    device: str,
    typed_inputs: tuple[str, ...],
    typed_shapes: tuple[str, ...],
    weights: Path | None,
    seed_weights: bool,
    rtol: float | None,
    atol: float | None,
    accept: tuple[str, ...],
    output: Path | None,
    force: bool,
) -> None:
    """Compare every op of a model on two Paddle releases.

    Runs MODEL (a __model__, a .pdmodel or its folder) on the old release. Then runs each op alone
    on the new one, with the old one's inputs, so that one difference cannot spread to the rest.

    \b
    Example:
      oprun replay my_model -i image=x.npy -o failing-ops \\
        --against paddle@old/bin/python --device paddle@new/bin/python
    """
    from oprun.checks.replay.model import Request, replay_model
    from oprun.files import npy
    from oprun.reports.replay import show

    from ..parsing import input_files, named_shapes

    inputs = {name: npy.load(file) for name, file in input_files(typed_inputs).items()}
    shapes = named_shapes(typed_shapes)
    request = Request(model, against, device, inputs, shapes, weights, seed_weights, output, force)
    session.show(show)
    replay_model(session, request, session.criteria(rtol=rtol, atol=atol, accept=accept))

"""`oprun replay`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import options
from ..session import Session, with_session

if TYPE_CHECKING:
    from oprun.checks.replay.model import Request


@click.command("replay")
@options.model
@options.device_option(
    "--against",
    help="The old release, as paddle@PYTHON or ref@RELEASE.  [default: ref@ that of --from]",
)
@click.option(
    "--from",
    "since",
    metavar="RELEASE",
    help="The old release, to be imitated.  [default: the one that saved the model]",
)
@options.device_option(
    "--device", "-d", required=True, help="The new release, as paddle@PYTHON or ref@RELEASE."
)
@click.option(
    "--route",
    "routes",
    metavar="ROUTE",
    multiple=True,
    help="How the model is served: executor, inference, inference-plain, pir, pir-plain, jit or "
    "all. May be repeated.  [default: executor, and on a real Paddle inference]",
)
@click.option(
    "--configure",
    type=options.PATH,
    metavar="FILE.py",
    help="Its configure(config) gets the Config of each predictor.",
)
@click.option(
    "--input",
    "-i",
    "typed_inputs",
    metavar="NAME=FILE",
    multiple=True,
    help="One of the model's inputs, from a .npy file.  [default: seeded]",
)
@click.option(
    "--lod",
    "typed_lods",
    metavar="NAME=OFFSETS",
    multiple=True,
    help="An input's sequence offsets, such as words=0,4,13. Repeat it for each further level.",
)
@click.option(
    "--samples",
    type=options.PATH,
    metavar="DIR",
    help="Many inputs: a folder of NAME.npy files, or an .npz, for each sample.",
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
    device: str,
    rtol: float | None,
    atol: float | None,
    accept: tuple[str, ...],
    output: Path | None,
    force: bool,
    **given: Any,
) -> None:
    """Compare a model on two Paddle releases, as it is served.

    Runs MODEL (a __model__, a .pdmodel, a PIR .json or its folder) on the old release, and each
    of its ops alone on the new one, with the old one's inputs. Then runs the whole model on each
    route, and finds the pass to blame where a predictor is wrong.

    \b
    Examples:
      oprun replay my_model -i image=x.npy --device paddle@new/bin/python
      oprun replay my_model --samples inputs --route all -o failing-ops \\
        --against paddle@old/bin/python --device paddle@new/bin/python
    """
    from oprun.checks.replay.model import replay_model
    from oprun.reports.replay import show

    asked = replace(request(model, device, **given), output=output, force=force)
    session.show(show)
    replay_model(session, asked, session.criteria(rtol=rtol, atol=atol, accept=accept))


def request(
    model: Path,
    device: str,
    against: str | None,
    typed_inputs: tuple[str, ...],
    typed_lods: tuple[str, ...],
    typed_shapes: tuple[str, ...],
    **as_given: Any,
) -> Request:
    """From the options that `migrate` has too."""
    from oprun.checks.replay.model import Request
    from oprun.files import npy

    from ..parsing import input_files, named_lods, named_shapes

    inputs = {name: npy.load(file) for name, file in input_files(typed_inputs).items()}
    shapes, lods = named_shapes(typed_shapes), named_lods(typed_lods)
    return Request(model, against, device, inputs, shapes, lods=lods, **as_given)

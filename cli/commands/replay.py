"""`oprun replay`."""

import re
import tempfile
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
@options.tolerance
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
    rtol: float | None,
    atol: float | None,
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
    from oprun import cases
    from oprun.checks.replay import start
    from oprun.checks.replay.run import Replay, release_of, require_replayable
    from oprun.errors import InputError
    from oprun.files import npy
    from oprun.programs.loading import load
    from oprun.reports.replay import show

    from ..parsing import input_files, named_shapes

    program = load(model)
    require_replayable(program)
    given = {name: npy.load(file) for name, file in input_files(typed_inputs).items()}
    tensors, notes = start.gather(program, given, named_shapes(typed_shapes), weights)
    criteria = session.criteria(rtol=rtol, atol=atol)
    old, new = session.open(against), session.open(device)
    run = session.run
    run.notes = notes
    run.totals = {"model": str(program.path), "from": release_of(old), "to": release_of(new)}
    session.show(show)
    with tempfile.TemporaryDirectory(prefix="oprun-") as scratch:
        replay = Replay(program, tensors, old, new, criteria, Path(scratch))
        for op in session.track(replay.ops, "replaying"):
            result, case = replay.check(op)
            run.results.append(result)
            if case is not None and output is not None:
                folder = output / f"{re.sub(r'[^A-Za-z0-9_]', '_', op.type)[:100]}-{op.place}"
                try:
                    cases.save(case, folder, force=force)
                    result.rerun = session.rerun_case(folder, device)
                except InputError as error:
                    run.bad_input.append(str(error))
        run.results += replay.check_outputs()

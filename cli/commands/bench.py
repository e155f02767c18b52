"""`oprun bench`."""

from pathlib import Path

import click

from oprun.core.errors import InputError

from .. import options
from ..session import Session, deliver, refuse_input_name, with_session


@click.command("bench")
@click.argument("op", metavar="OP|all", shell_complete=options.complete_op)
@options.devices(default=options.DEFAULT_DEVICE)
@click.option("--peers", is_flag=True, help="Add every framework that is installed.")
@click.option("--grad", is_flag=True, help="Add the op's gradients; `all` has them anyway.")
@click.option("--sweep", is_flag=True, help="Time layers of real networks, some in float16.")
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="N",
    help="Draws the sweep's batch sizes and dtypes.  [default: 0]",
)
@click.option("-k", "pattern", metavar="TEXT", help="Only the workloads with this in their name.")
@click.option(
    "--scale",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Multiply the first dimension of the built-in workloads.",
)
@click.option("--case", "case_folder", type=options.PATH, metavar="DIR", help="Time this case.")
@click.option("--shape", metavar="N,N,...", help="Time a call whose first input has this shape.")
@options.attrs
@click.option("--dtype", "dtypes", metavar="NAME", multiple=True, help="[default: float32]")
@options.device_option("--against", help="Say whether each device is slower than this one.")
@click.option(
    "--baseline", type=options.PATH, metavar="FILE", help="Say whether each is slower than then."
)
@click.option("--save", type=options.PATH, metavar="FILE", help="Write a baseline.")
@click.option(
    "--threshold",
    type=options.Percentage(),
    default="5%",
    show_default=True,
    help="The smallest difference in time that counts.",
)
@options.accept
@with_session()
def command(
    session: Session,
    op: str,
    device_names: tuple[str, ...],
    peers: bool,
    grad: bool,
    sweep: bool,
    seed: int | None,
    pattern: str | None,
    scale: int,
    case_folder: Path | None,
    shape: str | None,
    typed_attrs: tuple[str, ...],
    dtypes: tuple[str, ...],
    against: str | None,
    baseline: Path | None,
    save: Path | None,
    threshold: float,
    accept: tuple[str, ...],
) -> None:
    """Time an op beside a copy of the same bytes.

    Each result is checked first. A lone device is shown beside NumPy, or on a GPU beside CuPy and
    PyTorch. With --against or --baseline, a `slower` fails only if it is confident.

    \b
    Examples:
      oprun bench transpose
      oprun bench all --sweep --peers
      oprun bench pool2d --shape 8,64,56,56 -a pooling_type=max -a ksize=3,3
      oprun bench all --device new.py --against old.py
    """
    from oprun.checks.baseline import Baseline
    from oprun.checks.benchmarks import open_contest, time_workloads
    from oprun.devices import default_devices
    from oprun.reports import json
    from oprun.reports.timings import show_timings

    from ..workload_options import Choice

    if against and baseline:
        raise InputError("--against and --baseline each give a verdict; choose one")
    if save:
        refuse_input_name(save)
    saved = Baseline(baseline) if baseline else None
    choice = Choice(op, grad, pattern, scale, case_folder, shape, typed_attrs, dtypes, sweep, seed)
    planned = choice.workloads()
    contest = open_contest(
        session,
        device_names or default_devices(op),
        against=against,
        all_peers=peers,
        threshold=threshold,
        for_baseline=bool(save or saved),
        accept=session.criteria(accept=accept).accept,
    )
    session.show(show_timings)
    run = time_workloads(
        session,
        planned,
        contest,
        baseline=saved,
        gradients_of=op if grad else None,
        arguments=choice.arguments,
    )
    if save and run.exit_status:
        run.notes.append(f"{save} was not written, since this run did not pass.")
    elif save:
        deliver(save, json.render(run))

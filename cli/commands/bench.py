"""`oprun bench`."""

from dataclasses import replace
from pathlib import Path

import click

from oprun.errors import InputError

from .. import options
from ..session import Session, deliver, refuse_input_name, with_session


@click.command("bench")
@click.argument("op", metavar="OP|all", shell_complete=options.complete_op)
@options.devices(default="cpu")
@click.option("--peers", is_flag=True, help="Add every framework that is installed.")
@click.option("--grad", is_flag=True, help="Add the op's gradients; `all` has them anyway.")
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
    PyTorch. With --against or --baseline, only a confident `slower` fails.

    \b
    Examples:
      oprun bench transpose
      oprun bench pool2d --shape 8,64,56,56 -a pooling_type=max -a ksize=3,3
      oprun bench all --device new.py --against old.py
    """
    from oprun.checks.baseline import Baseline
    from oprun.checks.bench import benchmark, geometric_means
    from oprun.reports import json
    from oprun.reports.timings import show_timings

    from .. import benchmarks

    if against and baseline:
        raise InputError("--against and --baseline each give a verdict; choose one")
    if save:
        refuse_input_name(save)
    saved = Baseline(baseline) if baseline else None
    choice = benchmarks.Choice(op, grad, pattern, scale, case_folder, shape, typed_attrs, dtypes)
    planned = choice.workloads()
    contest = benchmarks.contest(
        session, device_names or ("cpu",), against, peers, threshold, bool(save or saved)
    )
    contest = replace(contest, accept=session.criteria(accept=accept).accept)
    run = session.run
    run.failing = (*run.failing, "slower")
    if saved and (warning := saved.warning(run.environment)):
        run.notes.append(warning)
    session.show(show_timings)

    flags = ["--against", against] if against else ["--baseline", str(baseline)] if saved else []
    flags += [f"--threshold={threshold * 100:g}%"] if flags else []
    for workload in session.track(planned, "timing"):
        case = workload.build()
        results = benchmark(case, contest) if case else []
        if saved:
            for result in results[: len(contest.devices)]:
                saved.judge(result, threshold)
        for result in results:
            result.rerun = session.rerun(*choice.arguments(workload), *flags, device=result.device)
        run.results += results

    run.totals["geometric_means"] = geometric_means(run.results)
    benchmarks.require_an_answer(run, contest, wants_verdict=bool(against or saved))
    if save and run.exit_status:
        run.notes.append(f"{save} was not written, since this run did not pass.")
    elif save:
        deliver(save, json.render(run))

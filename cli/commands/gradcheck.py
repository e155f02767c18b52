"""`oprun gradcheck`."""

import click

from .. import generating, options
from ..session import Session, with_session

CASES = 60


@click.command("gradcheck")
@options.op_argument
@options.devices(default="cpu")
@generating.series(CASES)
@with_session()
def command(
    session: Session, op: str, device_names: tuple[str, ...], seed: int | None, cases: int
) -> None:
    """Check gradients against finite differences.

    OP is an op or `all`. A device's float64 gradient must be the slope of its own forward op, for
    a random upstream gradient; and its double grad the slope of its gradient.

    \b
    Examples:
      oprun gradcheck all
      oprun gradcheck renorm --device my_kernels.py
    """
    from oprun.checks.calls import ops_named
    from oprun.checks.gradcheck import GradCheck, Points, generated_cases
    from oprun.reports import generated

    ops, run, points = ops_named(op), session.run, Points()
    seed = generating.announce_seed(session, seed)
    devices = session.open_all(device_names or ("cpu",))
    session.show(generated.show_gradcheck)
    for name in ops if devices else ():
        number = 0
        for number, found in enumerate(
            session.track(generated_cases(name, seed, cases), name, cases), 1
        ):
            arguments = ("gradcheck", name, "--seed", str(seed), "--cases", str(number))
            for check in (GradCheck(case, points) for case in found):
                for device in devices:
                    result = check.on(device)
                    result.rerun = session.rerun(*arguments, device=device.name)
                    run.results.append(result)
        if not number:
            run.notes.append(f"{name} was not checked: it has no float64 gradient")
    run.totals |= {"points_checked": points.checked, "points_skipped": points.skipped}

"""`oprun gradcheck`."""

import click

from .. import generating, options
from ..session import Session, with_session

CASES = 60


@click.command("gradcheck")
@options.op_argument
@options.devices(default=options.DEFAULT_DEVICE)
@generating.series(CASES)
@options.accept_skipped
@with_session()
def command(
    session: Session,
    op: str,
    device_names: tuple[str, ...],
    seed: int | None,
    cases: int,
    accept: tuple[str, ...],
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
    from oprun.checks.gradcheck import gradcheck
    from oprun.devices import default_devices
    from oprun.reports import generated

    ops = ops_named(op)
    seed = generating.announce_seed(session, seed)
    session.criteria(accept=accept)
    session.show(generated.show_gradcheck)
    gradcheck(session, ops, device_names or default_devices(op), seed, cases)

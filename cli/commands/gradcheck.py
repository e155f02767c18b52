"""`oprun gradcheck`."""

import click

from .. import generating, options
from ..session import Session, with_session

CASES = 60


@click.command("gradcheck")
@options.op_argument
@options.devices(default=options.DEFAULT_DEVICE)
@generating.series(CASES)
@click.option(
    "--dtype",
    "dtype_names",
    type=click.Choice(["float64", "float32", "float16", "bfloat16"]),
    multiple=True,
    help="Only this dtype; repeatable.  [default: float64 and float32]",
)
@options.accept
@with_session()
def command(
    session: Session,
    op: str,
    device_names: tuple[str, ...],
    seed: int | None,
    cases: int,
    dtype_names: tuple[str, ...],
    accept: tuple[str, ...],
) -> None:
    """Check gradients against finite differences.

    OP is an op or `all`. A device's float64 gradient must be the slope of its own forward op, for
    a random upstream gradient; and its double grad the slope of its gradient. A narrower gradient
    must be the slope of `ref`. For an op that has only a reference, Paddle runs its own backward
    pass, and a kernel file its KERNEL_grad function.

    \b
    Examples:
      oprun gradcheck all
      oprun gradcheck renorm --device my_kernels.py --dtype float32
      oprun gradcheck conv2d --device paddle@env/bin/python
    """
    from oprun.checks.calls import ops_named
    from oprun.checks.gradcheck import gradcheck
    from oprun.core.tensors import dtypes
    from oprun.devices import default_devices
    from oprun.reports import generated

    ops = ops_named(op)
    seed = generating.announce_seed(session, seed)
    session.criteria(accept=accept)
    session.show(generated.show_gradcheck)
    devices = device_names or default_devices(op)
    gradcheck(session, ops, devices, seed, cases, dtypes(" ".join(dtype_names)))

"""`oprun fuzz`."""

from pathlib import Path

import click

from oprun.core.errors import InputError

from .. import generating, options
from ..session import Session, with_session

CASES = 568


@click.command("fuzz")
@options.op_argument
@options.devices(default=options.DEFAULT_DEVICE)
@options.against
@generating.series(CASES)
@click.option(
    "--dtype",
    "dtype_names",
    metavar="NAME",
    multiple=True,
    help="Only this dtype; repeatable.  [default: all that the device does not skip]",
)
@click.option(
    "--large",
    is_flag=True,
    help="Add calls of over 2**24 elements, and of over 2**31 where the op has a one-byte dtype. "
    "Takes minutes and up to 20 GB; slow kernels need a longer --timeout.",
)
@click.option(
    "--output", "-o", type=options.PATH, metavar="DIR", help="Save each shrunk failure as a case."
)
@options.force
@options.tolerance
@options.accept
@with_session()
def command(
    session: Session,
    op: str,
    device_names: tuple[str, ...],
    against: str | None,
    seed: int | None,
    cases: int,
    dtype_names: tuple[str, ...],
    large: bool,
    output: Path | None,
    force: bool,
    rtol: float | None,
    atol: float | None,
    accept: tuple[str, ...],
) -> None:
    """Check generated calls, and shrink those that fail.

    OP is an op or `all`. Calls run forward and backward, over every attribute, rank and dtype,
    and are compared with --against (default: ref).

    \b
    Examples:
      oprun fuzz pool2d --device my_kernels.py -o failures
      oprun fuzz pool2d --device paddle:npu --dtype float32 --accept like@3.3.1
      oprun fuzz all --device paddle --against paddle@old/bin/python
    """
    from oprun.checks.calls import ops_named
    from oprun.checks.fuzz.run import fuzz, plans_for
    from oprun.devices import default_devices
    from oprun.reports import generated

    from ..workload_options import dtypes_named

    ops, dtypes = ops_named(op), dtypes_named(dtype_names)
    if output is not None and output.exists() and not output.is_dir():
        raise InputError(f"-o {output} is a file; name a folder for the failing cases")
    seed = generating.announce_seed(session, seed)
    criteria = session.criteria(against, rtol, atol, accept)
    plans = plans_for(ops, seed, cases, large, dtypes)
    session.show(generated.show_fuzz)
    names = device_names or default_devices(op)
    fuzz(session, plans, names, criteria, output=output, force=force)

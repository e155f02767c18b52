"""What the commands that generate calls share."""

import secrets
from collections.abc import Callable

import click

from .options import Function, stack
from .session import Session


def series(cases: int) -> Callable[[Function], Function]:
    """--seed and --cases."""
    return stack(
        click.option(
            "--seed",
            type=click.IntRange(0, 2**63 - 1),
            metavar="N",
            help="Repeat the calls of an earlier run.  [default: a new one]",
        ),
        click.option(
            "--cases",
            type=click.IntRange(1, 1_000_000),
            default=cases,
            metavar="N",
            help=f"Forward calls for each op; each brings its backward calls.  [default: {cases}]",
        ),
    )


def announce_seed(session: Session, seed: int | None) -> int:
    """The seed to use. A new one is printed at once, in case a kernel takes the process down."""
    if seed is None:
        seed = secrets.randbelow(1_000_000)
        click.echo(f"oprun: using --seed {seed}", err=True)
    session.run.totals["seed"] = seed
    return seed

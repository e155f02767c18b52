"""What `scan` and `replay` both take."""

from collections.abc import Iterable

import click

from oprun.errors import InputError

from . import options

model = click.argument("model", type=options.PATH)
shapes = click.option(
    "--shape",
    "typed_shapes",
    metavar="NAME=SIZES",
    multiple=True,
    help="Settle an input's open sizes, such as image=1,3,224,224.",
)


def parse_shapes(typed: Iterable[str]) -> dict[str, tuple[int, ...]]:
    from oprun import attributes
    from oprun.kernel import AttrType

    from .parsing import assignments

    found = {}
    for name, text in assignments("--shape", typed).items():
        sizes = attributes.parse(text.replace("x", ","), AttrType.INTS)
        if not isinstance(sizes, list) or not all(0 < size < 2**31 for size in sizes):
            raise InputError(f"--shape {name}={text}: give sizes above 0, such as 1,3,224,224")
        found[name] = tuple(sizes)
    return found

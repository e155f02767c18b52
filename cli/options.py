"""Options that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from oprun.checks.context import TIMEOUT as TIMEOUT
from oprun.core.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)
"""Checked by whatever reads it, which can name the cause."""

DEFAULT_DEVICE = "cpu, or ref for an op with no tuned kernel"

_DEVICE_NAMES = (
    "ref",
    "cpu",
    "gpu",
    "ref@1.8.5",
    "ref@2.6.2",
    "ref@3.0.0",
    "ref@3.1.1",
    "ref@3.2.2",
    "ref@3.3.1",
    "paddle",
    "paddle-gpu",
    "torch",
    "torch-gpu",
    "onnxruntime",
    "numpy",
    "cupy",
)


class Amount(click.FloatRange):
    """A finite number. click's range lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number


class Percentage(Amount):
    """5 or 5%, as the share 0.05."""

    name = "percent"

    def __init__(self) -> None:
        super().__init__(min=0)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx) / 100


def stack(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def complete_op(ctx: click.Context, param: click.Parameter | None, start: str) -> list[str]:
    from oprun import catalog

    return [op for op in catalog.rules() if op.startswith(start)]


def _complete_device(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    names = (*_DEVICE_NAMES, *(path.name for path in Path().glob("*.py")))
    return [name for name in names if name.startswith(start)]


def _refuse_empty(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    """An unset shell variable must not switch a comparison off."""
    if value == "":
        raise InputError(f"{param.opts[0]} is empty; name a device")
    return value


def device_option(*declarations: str, **settings: Any) -> Callable[[Function], Function]:
    return click.option(
        *declarations,
        metavar="DEVICE",
        shell_complete=_complete_device,
        callback=_refuse_empty,
        **settings,
    )


def devices(default: str) -> Callable[[Function], Function]:
    """--device, which may be repeated."""
    return device_option(
        "--device",
        "-d",
        "device_names",
        multiple=True,
        help="ref, cpu, gpu[:N], ref@RELEASE, or paddle, paddle:TYPE[:N], torch, onnxruntime or "
        f"FILE.py with an optional @PYTHON. May be repeated.  [default: {default}]",
    )


op_argument = click.argument("op", shell_complete=complete_op)
model = click.argument("model", type=PATH)
shapes = click.option(
    "--shape",
    "typed_shapes",
    metavar="NAME=SIZES",
    multiple=True,
    help="Settle an input's open sizes, such as image=1,3,224,224.",
)
against = device_option("--against", help="Compare with this device's outputs.")
force = click.option("--force", is_flag=True, help="Replace what is already at the output path.")
attrs = click.option(
    "--attr",
    "-a",
    "typed_attrs",
    metavar="NAME=VALUE",
    multiple=True,
    help="An attribute by its legacy name, such as ksize=3,3.",
)
call = stack(
    click.option("--case", "case_folder", type=PATH, metavar="DIR", help="A case folder."),
    click.option(
        "--input",
        "-i",
        "typed_inputs",
        metavar="SLOT=FILE",
        multiple=True,
        help="An input from a .npy file, or from FILE.npz:MEMBER.",
    ),
    attrs,
    click.option(
        "--bfloat16", metavar="SLOT", multiple=True, help="This input's file holds bfloat16 bits."
    ),
)
tolerance = stack(
    click.option(
        "--rtol",
        type=Amount(min=0),
        metavar="X",
        help="Allow floats atol + rtol * |expected|, in place of the usual bound.",
    ),
    click.option("--atol", type=Amount(min=0), metavar="X", help="See --rtol."),
)
accept = click.option(
    "--accept",
    metavar="CAUSE",
    multiple=True,
    help="Pass what this cause explains, such as P2a or tie-break. `like@RELEASE` passes every "
    "cause that this Paddle release has too, `skipped` what could not be checked, and `uncovered` "
    "the ops that scan cannot judge.",
)
accept_skipped = click.option(
    "--accept",
    type=click.Choice(["skipped"]),
    multiple=True,
    help="Pass though something could not be checked.",
)
json = click.option(
    "--json", "json_path", type=PATH, metavar="FILE", help="Write JSON; - for standard output."
)
reports = stack(
    json,
    click.option("--junit", "junit_path", type=PATH, metavar="FILE", help="Write JUnit XML."),
    click.option("--markdown", "markdown_path", type=PATH, metavar="FILE", help="Write Markdown."),
    click.option("--html", "html_path", type=PATH, metavar="FILE", help="Write one offline page."),
)
device_settings = stack(
    click.option(
        "--threads",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="CPU threads.  [default: one for each core]",
    ),
    click.option(
        "--timeout",
        type=Amount(min=0, min_open=True, max=1e6),
        default=TIMEOUT,
        metavar="SECONDS",
        help=f"For one call in a child process.  [default: {TIMEOUT:g}]",
    ),
    click.option("--show-stderr", is_flag=True, help="Stream a child process's standard error."),
)

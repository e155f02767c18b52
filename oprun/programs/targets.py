"""The releases that a program is moved between: which ops each has, and how each loads a file."""

import functools
import json
import re
from importlib import resources
from typing import NamedTuple

from oprun.differences import RELEASES
from oprun.errors import InputError

from .graph import Op, Program
from .schema import ATTRIBUTE_KINDS
from .weights import combined_file

_KINDS_AFTER_PADDLE_1 = frozenset(tuple(ATTRIBUTE_KINDS)[12:])


class Release(NamedTuple):
    name: str
    """As the user or the file gave it."""
    measured: str
    """The measured release that stands for it."""
    neighbour: str | None
    """If it lies between two measured releases, the other one."""

    @property
    def major(self) -> int:
        return _numbers(self.measured)[0]


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", name)[:3]))


def release(name: str) -> Release:
    """A release that was not measured is stood for by the one of its major version."""
    if not re.fullmatch(r"v?\d{1,9}(\.\d{1,9}){0,2}([-.]?[a-z]+\d{0,9})?", name, re.ASCII):
        raise InputError(f"{name!r} is not a Paddle release; write one like {RELEASES[-1]}")
    numbers = _numbers(name)
    measured = min(RELEASES, key=lambda known: abs(_numbers(known)[0] - numbers[0]))
    if numbers[:2] == _numbers(measured)[:2]:
        return Release(name, measured, None)
    place = RELEASES.index(measured) + (-1 if numbers < _numbers(measured) else 1)
    return Release(name, measured, RELEASES[place] if 0 <= place < len(RELEASES) else None)


@functools.cache
def _releases_by_op() -> dict[str, list[str]]:
    text = resources.files("oprun.mappings").joinpath("legacy_ops.json").read_text("utf-8")
    table: dict[str, list[str]] = json.loads(text)
    return table


def obstacle(op: Op, measured: str) -> str | None:
    """Why the release cannot run an op of a ProgramDesc, whatever its inputs."""
    having = _releases_by_op().get(op.type, [])
    if not having:
        return (
            f"no measured release has a {op.type} op; it may be a custom op, or belong to "
            "another build, such as one for GPUs"
        )
    if measured not in having:
        return f"Paddle {measured} cannot run {op.type}, which is in {' and '.join(having)}"
    if measured == RELEASES[0]:
        for name, (kind, _) in op.attrs.items():
            if kind in _KINDS_AFTER_PADDLE_1:
                return f"Paddle {measured} cannot parse its attribute {name}, of the kind {kind}"
    return None


def how_to_load(program: Program, target: Release) -> str:
    path, static = program.path, "fluid" if target.major == 1 else "paddle.static"
    if program.is_pir and target.major < 3:
        return f"Paddle {target.name} cannot read PIR JSON; export the model again with it."
    if program.is_pir and not program.outputs:
        call = f"paddle.base.core.deserialize_pir_program({str(path)!r}, program)"
    elif not program.outputs:
        call = f"{static}.Program.parse_from_string(open({str(path)!r}, 'rb').read())"
    elif path.suffix in (".pdmodel", ".json") and target.major > 1:
        call = f"paddle.static.load_inference_model({str(path.with_suffix(''))!r}, executor)"
    else:
        weights = combined_file(program)
        module = "fluid.io" if target.major == 1 else static
        call = (
            f"{module}.load_inference_model({str(path.parent)!r}, executor, "
            f"model_filename={path.name!r}, params_filename={weights and weights.name!r})"
        )
    needs_flag = target.major >= 3 and not program.is_pir
    steps = ["set FLAGS_enable_pir_api=0 in the environment"] * needs_flag
    steps += ["call paddle.enable_static()"] * (target.major > 1)
    first = f"{', '.join(steps)}, then " if steps else ""
    return f"To load it on Paddle {target.name}: {first}call {call}"

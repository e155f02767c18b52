"""The ways in which a saved model is served."""

from collections.abc import Iterable
from typing import NamedTuple

from oprun.core.errors import unknown_name


class Route(NamedTuple):
    name: str
    old_side: str
    """The route on the old release that it is held against."""
    is_predictor: bool = False
    """Whether it is Paddle Inference, with its fusions."""
    onednn: bool = False
    """Whether oneDNN is left at its default, which is on since Paddle 2.6."""
    translates: bool = False
    """Whether Paddle 3 turns a ProgramDesc into PIR for it."""


EXECUTOR = Route("executor", "executor")
INFERENCE = Route("inference", "inference", is_predictor=True, onednn=True)
ROUTES = {
    route.name: route
    for route in (
        EXECUTOR,
        INFERENCE,
        Route("inference-plain", "inference-plain", is_predictor=True),
        Route("pir", "inference", is_predictor=True, onednn=True, translates=True),
        Route("pir-plain", "inference-plain", is_predictor=True, translates=True),
        Route("jit", "executor", translates=True),
    )
}
DEFAULT = (EXECUTOR, INFERENCE)


def chosen(typed: Iterable[str], default: tuple[Route, ...] = DEFAULT) -> tuple[Route, ...]:
    """From an option that may be repeated, hold a list with commas, or be `all`."""
    names = [name.strip() for entry in typed for name in entry.split(",")]
    for name in names:
        if name != "all" and name not in ROUTES:
            raise unknown_name("route", name, [*ROUTES, "all"])
    return tuple(r for r in ROUTES.values() if r.name in names or "all" in names) or default

"""The ways in which a model is served, as the calls that load it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from oprun.core.errors import unknown_name


class Setting(NamedTuple):
    """A call of a predictor's Config."""

    method: str
    arguments: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"config.{self.method}({', '.join(map(repr, self.arguments))})"


class Route(NamedTuple):
    name: str
    loader: str
    """`executor`, `predictor` or `jit`."""
    before: str
    """The route that the old side runs."""
    settings: tuple[Setting, ...] = ()


NO_ONEDNN = Setting("disable_mkldnn")
PIR = (Setting("enable_new_ir"), Setting("enable_new_executor"))
EXECUTOR = Route("executor", "executor", "executor")
ROUTES = {
    route.name: route
    for route in (
        EXECUTOR,
        Route("inference", "predictor", "inference"),
        Route("inference-plain", "predictor", "inference-plain", (NO_ONEDNN,)),
        Route("pir", "predictor", "inference", PIR),
        Route("pir-plain", "predictor", "inference-plain", (NO_ONEDNN, *PIR)),
        Route("jit", "jit", "executor"),
    )
}


def named_routes(names: Iterable[str]) -> list[Route]:
    wanted = set(names)
    for name in sorted(wanted - {*ROUTES, "all"}):
        raise unknown_name("route", name, [*ROUTES, "all"])
    return [route for name, route in ROUTES.items() if wanted & {name, "all"}]

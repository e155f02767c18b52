"""Calls of a predictor's Config, as data that a worker makes and a report prints."""

from typing import Any, NamedTuple

from oprun.releases.routes import Route


class Setting(NamedTuple):
    method: str
    arguments: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"config.{self.method}({', '.join(map(repr, self.arguments))})"


NO_ONEDNN = Setting("disable_mkldnn")
PIR = (Setting("enable_new_ir"), Setting("enable_new_executor"))


def settings_of(route: Route) -> list[Setting]:
    return [NO_ONEDNN] * (not route.onednn) + [*PIR] * route.translates

"""Finds the passes, or else the setting, without which a predictor is right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oprun.releases.routes import Route

from .config import NO_ONEDNN, PIR, Setting

MOST_PASSES = 3
_NEEDED = ("replace_fetch_with_shadow_output_pass",)


class Cure(NamedTuple):
    settings: list[Setting]
    passes: list[str]
    """Those that the settings delete, if that is what they do."""


def find_cure(
    route: Route,
    is_right: Callable[[Sequence[Setting]], bool],
    logged_passes: Callable[[], list[str]],
    *,
    configured: bool,
) -> Cure | None:
    """`is_right` tries a new predictor with the settings. What is returned has passed it."""
    if is_right(()):
        return None  # the fault does not come back, so no run can show a cure
    if passes := _guilty_passes(is_right, logged_passes):
        return Cure(_without(passes), passes)
    choices = [[Setting("enable_memory_optim", (False,))]] * configured
    if configured or route.onednn:
        choices.append([NO_ONEDNN])
    choices.append([Setting("switch_ir_optim", (False,))])
    if configured or route.translates:
        choices.append([setting._replace(arguments=(False,)) for setting in PIR])
    together = [[setting for choice in choices for setting in choice]] * (len(choices) > 1)
    return next((Cure(each, []) for each in (*choices, *together) if is_right(each)), None)


def _without(passes: Sequence[str]) -> list[Setting]:
    return [Setting("delete_pass", (name,)) for name in passes]


def _guilty_passes(
    is_right: Callable[[Sequence[Setting]], bool], logged_passes: Callable[[], list[str]]
) -> list[str]:
    """Cuts the list of passes short, and finds the first that is one too many."""
    guilty: list[str] = []
    while len(guilty) < MOST_PASSES:
        # After a crash, the log ends with the pass that crashed, and the later ones still run.
        suspects = [name for name in logged_passes() if name not in (*_NEEDED, *guilty)]
        if not suspects or not is_right(_without([*guilty, *suspects])):
            return []
        right, wrong = 0, len(suspects)
        while wrong - right > 1:
            kept = (right + wrong) // 2
            if is_right(_without([*guilty, *suspects[kept:]])):
                right = kept
            else:
                wrong = kept
        guilty.append(suspects[right])
        if is_right(_without(guilty)):
            return guilty
    return []

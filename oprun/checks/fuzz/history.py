"""The calls that a campaign has made, for a failure that happens only after some of them."""

from collections import deque
from collections.abc import Callable, Iterator

from oprun.checks.fuzz.symptoms import elements
from oprun.core.call import Call

LARGEST_KEPT = 60_000
"""Input elements. A larger call is kept only for a failure of the very next one."""
MOST_KEPT = 2000
RECENT = 8


class History:
    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=MOST_KEPT)

    def add(self, call: Call) -> None:
        if self._calls and elements(self._calls[-1]) > LARGEST_KEPT:
            self._calls.pop()
        self._calls.append(call)

    def so_far(self) -> tuple[Call, ...]:
        return tuple(self._calls)


def needed(
    earlier: tuple[Call, ...], call: Call, fails_after: Callable[[tuple[Call, ...]], bool]
) -> tuple[Call, ...] | None:
    """A few of `earlier` after which the call fails in a new process; None if none bring it on."""
    found = next(filter(fails_after, _suspects(earlier, call)), None)
    if found is None:
        return None
    step = len(found) // 2
    while step:
        rests = (found[:at] + found[at + step :] for at in range(0, len(found), step))
        if shorter := next(filter(fails_after, filter(None, rests)), None):
            found, step = shorter, min(step, len(shorter) // 2)
        else:
            step //= 2
    return found


def _suspects(earlier: tuple[Call, ...], call: Call) -> Iterator[tuple[Call, ...]]:
    """The likeliest first."""
    alike = tuple(each for each in earlier if _outline(each) == _outline(call))
    return filter(None, dict.fromkeys([earlier[-1:], alike, earlier[-RECENT:], earlier]))


def _outline(call: Call) -> object:
    return [x.shape for x in call.inputs.values()][:1]

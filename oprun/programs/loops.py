"""Stops a loop that cannot end, or that fills the memory."""

from collections.abc import Callable, Mapping
from typing import Any

from oprun.core.errors import InputError
from oprun.core.limits import memory_limit
from oprun.core.roles import Role

from . import ends, roles
from .graph import Op, Variable

MOST_PASSES = 100_000
"""Of all the loops of one run together."""
_SHARE_OF_MEMORY = 4
_WEIGHED_EVERY = 32


class LoopGuard:
    def __init__(self, values: Mapping[Variable, Any]) -> None:
        self._values, self._passes = values, 0

    def watching(self, loop: Op) -> Callable[[], None]:
        """Gives what to call before each pass. That raises `InputError`."""
        body = loop.bodies[0]
        changing = {*body.arguments, *(v for op in body.walk() for v in roles.changed_by(op))}
        steering = list(_steering(loop) & changing)
        earlier: list[Any] | None = None
        passes = 0

        def before_pass() -> None:
            nonlocal earlier, passes
            now = list(map(self._values.get, steering))
            if _is_same(earlier, now):
                raise InputError("it cannot end: nothing that its condition depends on changes")
            earlier = now
            passes += 1
            self._passes += 1
            if self._passes > MOST_PASSES:
                raise InputError(f"it has not ended after {MOST_PASSES:,} passes, the limit")
            if passes < _WEIGHED_EVERY or not passes % _WEIGHED_EVERY:
                held = _bytes(list(map(self._values.get, changing)))
                if held > memory_limit() // _SHARE_OF_MEMORY:
                    raise InputError(
                        f"it has not ended after {passes:,} passes, and holds {held / 1e9:,.1f} GB"
                    )

        return before_pass


def _steering(loop: Op) -> set[Variable]:
    """What the condition may depend on, in this pass or a later one."""
    body, plumbing = loop.bodies[0], roles.plumbing(loop)
    assert plumbing is not None
    yielded = [v for op in body.ops if roles.role(op) is Role.YIELD for v in op.reads]
    following = dict(zip(body.arguments, yielded[1:], strict=False))
    wanted = {*yielded[:1], *loop.inputs.get(plumbing.condition, ())}
    while True:
        found = ends.reaching(body.walk(), wanted)
        wanted = found | {following[v] for v in found if v in following}
        if wanted == found:
            return found


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, list):
        return len(one) == len(other) and all(map(_is_same, one, other))
    a, b = one.array, other.array
    return (a.shape, a.dtype, one.lod) == (b.shape, b.dtype, other.lod) and (
        bool(a.tobytes() == b.tobytes())
    )


def _bytes(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_bytes, value))
    return 0 if value is None else int(value.array.nbytes)

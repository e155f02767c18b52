"""Slices whose bounds are made to mean what they meant, also where only the run tells them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from oprun.core.call import Call
from oprun.core.tensors import INT64, OPEN
from oprun.releases.rewriting import Value

from ..building import Builder, Size
from ..shapes.conditions import holder

_FRONT = -(2**31)


class Range(NamedTuple):
    """Each is an int, or an int64 `Value` of shape [1]."""

    start: Size
    end: Size
    step: Size
    size: Size
    may_be_last: bool


def _held(g: Builder, call: Call, name: str) -> list[Size]:
    def at(place: int) -> Value:
        held = g.inputs[holder(call, name) or ""]
        if isinstance(held, list):
            return g.cast(g.reshape(held[place], [1]), INT64)
        return g.cast(g.slice(g.reshape(held, [-1]), 0, place, place + 1), INT64)

    return [at(place) if n is OPEN else n for place, n in enumerate(call[name])]


def _with_bounds(change: Callable[[Builder, Range], dict[str, Size]]) -> Callable[..., Any]:
    """`change` gives a range's new `starts` or `ends`."""

    def rewrite(g: Builder, call: Call, x: Value) -> Any:
        steps = "steps" if "steps" in call else "strides"
        bounds = {name: _held(g, call, name) for name in ("starts", "ends", steps)}
        flags, changed = list(call.get("infer_flags", ())), set()
        for at, axis in enumerate(call["axes"]):
            size = g.size(x, axis)
            size = g.cast(size, INT64) if isinstance(size, Value) else size
            may_be_last = flags[at : at + 1] == [-1] and axis in call["decrease_axis"]
            start, end, step = (each[at] for each in bounds.values())
            for name, bound in change(g, Range(start, end, step, size, may_be_last)).items():
                if bound is not bounds[name][at]:
                    bounds[name][at] = bound
                    changed.add(name)
        changes: dict[str, Any] = {}
        for name in sorted(changed):
            slots = call.signature.held[name]
            changes |= dict.fromkeys(slots)
            changes[name] = [-1 if isinstance(n, Value) else n for n in bounds[name]]
            if holder(call, name) or any(isinstance(n, Value) for n in bounds[name]):
                changes[slots[-1]] = g.sizes(bounds[name], INT64)
                if flags:
                    pairs = zip(flags, bounds[name], strict=False)
                    flags = [-1 if isinstance(n, Value) else flag for flag, n in pairs]
                    changes["infer_flags"] = flags
        return g.again(**changes)

    return rewrite


def _is_before_first(g: Builder, bound: Size, r: Range) -> Any:
    return g.all(r.step < 0, bound < 0, bound + r.size < 0)


@_with_bounds
def start_at_first(g: Builder, r: Range) -> dict[str, Size]:
    is_before = _is_before_first(g, r.start, r)
    if g.old == "2.6.2":
        return {"starts": g.choose(is_before, 0, r.start)}
    return {"starts": g.choose(is_before, 0, r.start), "ends": g.choose(is_before, 0, r.end)}


@_with_bounds
def end_as_before(g: Builder, r: Range) -> dict[str, Size]:
    """2.6 stops short of element 0, unless the end is -1."""
    is_before = g.all(g.binary("!=", r.end, -1), _is_before_first(g, r.end, r))
    return {"ends": g.choose(is_before, 0 if g.old == "2.6.2" else -1, r.end)}


@_with_bounds
def run_to_the_front(g: Builder, r: Range) -> dict[str, Size]:
    return {"ends": g.choose(g.all(r.step < 0, g.binary("==", r.end, -1)), _FRONT, r.end)}


@_with_bounds
def count_from_below(g: Builder, r: Range) -> dict[str, Size]:
    if (skips := r.step < -1) is False:
        return {}

    def place(bound: Size) -> Size:
        wrapped = g.choose(bound < 0, bound + r.size, bound)
        return g.binary("min", g.binary("max", wrapped, -1), r.size - 1)

    lowest = g.choose(g.binary("==", r.end, -1), 0, place(r.end) + 1)
    start = lowest + g.binary("/", place(r.start) - lowest, r.step) * r.step
    is_last = g.all(r.may_be_last, g.binary("==", r.start, -1), g.binary("==", r.end, 0))
    return {"starts": g.choose(is_last, r.start, g.choose(skips, start, r.start))}


@_with_bounds
def take_the_last(g: Builder, r: Range) -> dict[str, Size]:
    is_last = g.all(r.may_be_last, g.binary("==", r.start, -1), g.binary("==", r.end, 0))
    return {
        "starts": g.choose(is_last, r.size - 1, r.start),
        "ends": g.choose(is_last, g.choose(r.step < 0, -2, r.size), r.end),
    }

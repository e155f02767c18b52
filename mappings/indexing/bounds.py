"""Where releases read a range's bounds otherwise than Python does."""

from collections.abc import Callable
from typing import Any, NamedTuple

from oprun.core.call import Call
from oprun.core.declaration import BEFORE_3, FLUID, SINCE_3
from oprun.core.tensors import OPEN, is_natural
from oprun.releases.rows import Maybe, Row, Trigger, all_of, any_of, computes, refuses, strays

from ..shapes.conditions import holder, is_built, tensors_in
from . import rewrites

_FAR = 2**31 - 1


class Span(NamedTuple):
    """What is asked of one axis. Any of the numbers may be `OPEN`."""

    size: int
    start: int
    end: int
    step: int
    may_be_last: bool
    """Whether -1:0 would stand for the last element."""

    @property
    def is_last(self) -> bool:
        return self.may_be_last and (self.start, self.end) == (-1, 0)

    @property
    def is_open(self) -> bool:
        return OPEN in self

    @property
    def goes_back(self) -> Maybe:
        return None if self.step is OPEN else self.step < 0

    @property
    def taken(self) -> range:
        return range(self.size)[self.start : self.end : self.step]


def spans(call: Call) -> list[Span]:
    axes, flags = call["axes"], call.get("infer_flags", ())
    steps = call.get("strides") or call.get("steps") or (1,) * len(axes)
    dropped = call.get("decrease_axis", ())
    return [
        Span(call.x.shape[axis], start, end, step, flags[at : at + 1] == (-1,) and axis in dropped)
        for at, (axis, start, end, step) in enumerate(
            zip(axes, call["starts"], call["ends"], steps, strict=True)
        )
    ]


def _any_span(test: Callable[[Span], Maybe]) -> Callable[[Call], Maybe]:
    return lambda call: any_of(test(span) for span in spans(call) if not span.is_last)


def _rewrites(
    name: str, test: Callable[[Span], Maybe], bound: Callable[[Span], int]
) -> Callable[[Call], dict[str, Any]]:
    """Gives the spans that pass the test another start or end."""

    def given(call: Call) -> dict[str, Any]:
        pairs = zip(spans(call), call[name], strict=True)
        return {name: tuple(bound(s) if not s.is_last and test(s) else own for s, own in pairs)}

    return given


def lacks_placeholders(call: Call) -> bool:
    """Whether a list holds bounds whose attribute is empty, and no single tensor holds any."""
    names = ("starts", "ends", "strides")
    if not is_built(call) or tensors_in(call, *(f"{name.title()}Tensor" for name in names)):
        return False
    return any(holder(call, name) and not call.attrs.get(name) for name in names)


def reaches_the_kernel(call: Call) -> bool:
    """Whether 1.8 gets through inferring a strided_slice's shape without stray accesses."""
    if call.kernel.name != "strided_slice":
        return True
    is_complete = bool(call["infer_flags"]) and not lacks_placeholders(call)
    return is_complete and all(axis >= 0 for axis in call["axes"])


def _wrapped(span: Span, *, clamps: bool) -> tuple[int, int]:
    """The bounds as strided_slice compared them before 3.0."""
    start, end = (n + span.size if n < 0 else n for n in (span.start, span.end))
    if clamps:
        start, end = max(start, 0), max(end, 0)
    return start, -1 if span.end == -1 and span.step < 0 else end


def _extent(call: Call, span: Span, *, clamps: bool) -> int | None:
    """How far the end lies from the start in the step's direction. None if it is not checked."""
    if call.kernel.name == "strided_slice":
        start, end = _wrapped(span, clamps=clamps)
    elif not span.size:
        return None
    elif span.step > 0:
        start, end, _ = slice(span.start, span.end).indices(span.size)
    else:
        start = min(_wrapped(span, clamps=True)[0], span.size - 1)
        end = min(max(span.end + span.size * (span.end < -1), -1), span.size)
    return end - start if span.step > 0 else start - end


def _refused_ranges(call: Call, *, on_fluid: bool) -> int:
    """1.8 refuses an empty range, and 2.6 one whose end lies before its start."""
    known = [span for span in spans(call) if not (span.is_open or span.is_last)]
    extents = (_extent(call, span, clamps=not on_fluid) for span in known)
    return sum(extent is not None and extent < int(on_fluid) for extent in extents)


def _has_refused_range(call: Call) -> Maybe:
    if _refused_ranges(call, on_fluid=True) or _refused_ranges(call, on_fluid=False):
        return True
    return None if any(span.is_open for span in spans(call)) else False


def _lies_outside(span: Span, *, clamps: bool) -> Maybe:
    if span.is_open:
        return None
    low, high = sorted(bound + (span.step < 0) for bound in _wrapped(span, clamps=clamps))
    return low > span.size or high < 0


def _is_before_first(bound: int, size: int) -> Maybe:
    if bound is not OPEN and (bound >= 0 or size is not OPEN or bound < -(2**30)):
        return bound < -(2**30) or bound < -size
    return None


def _starts_before_first(span: Span) -> Maybe:
    return all_of([span.goes_back, _is_before_first(span.start, span.size)])


def _ends_before_first(span: Span) -> Maybe:
    return all_of([span.goes_back, span.end != -1, _is_before_first(span.end, span.size)])


def _ends_at_minus_one(span: Span) -> Maybe:
    return all_of([span.goes_back, None if span.end is OPEN else span.end == -1])


_to_the_front = _rewrites("ends", _ends_at_minus_one, lambda span: -_FAR - 1)


def _as_fluid_ends_it(span: Span) -> Span:
    """Going backward, an end of -1 is the front."""
    return span._replace(end=-_FAR - 1) if span.end == -1 else span


def _start_from_below(span: Span) -> int:
    """Where the steps lead if they are counted up from the lowest place in the range."""
    span = _as_fluid_ends_it(span)
    return span._replace(step=-1).taken[-1] - (len(span.taken) - 1) * span.step


def _steps_miss_the_start(span: Span) -> Maybe:
    if span.step >= -1:
        return False
    if span.is_open:
        return None
    span = _as_fluid_ends_it(span)
    return bool(span.taken) and _start_from_below(span) != span.taken[0]


def _takes_the_last(call: Call) -> Maybe:
    held = tensors_in(call, holder(call, "starts"))
    return any_of(
        all_of(
            [
                span.may_be_last,
                span.start == -1 if span.start is not OPEN else not _are_natural(held) and None,
                None if span.end is OPEN else span.end == 0,
            ]
        )
        for span in spans(call)
    )


def _are_natural(tensors: list[Any]) -> bool:
    return all(map(is_natural, tensors))


def _first_for_last(call: Call) -> dict[str, Any]:
    parts = [(0, 1, 1) if span.is_last else span[1:4] for span in spans(call)]
    return dict(zip(("starts", "ends", "strides"), zip(*parts, strict=True), strict=True))


ROWS = (
    Row(
        id="IDX2",
        title="A range with nothing in it is refused",
        kernels=("slice", "strided_slice", "set_value"),
        condition="a range's end is not beyond its start",
        when=_has_refused_range,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(
                FLUID,
                only=lambda call: reaches_the_kernel(call) and _refused_ranges(call, on_fluid=True),
            ),
            refuses(("2.6.2",), only=lambda call: _refused_ranges(call, on_fluid=False)),
        ),
        explanation="2.6 takes a range whose bounds are equal, and 3.0 takes any.",
    ),
    Row(
        id="IDX3",
        title="strided_slice gives elements for a range outside the axis",
        kernels=("strided_slice",),
        condition="both bounds lie beyond the same end of the axis",
        when=_any_span(lambda span: _lies_outside(span, clamps=False)),
        trigger=Trigger.EMPTY,
        behaviours=(
            strays(FLUID, "returns memory that it has not filled"),
            strays(
                ("2.6.2",),
                "returns memory that it has not filled",
                only=_any_span(lambda span: _lies_outside(span, clamps=True)),
            ),
        ),
    ),
    Row(
        id="IDX4",
        title="strided_slice cannot go back from 2147483647",
        kernels=("strided_slice",),
        condition="a negative stride starts at 2147483647, as 2.6 saves `x[::-1]`",
        when=_any_span(
            lambda span: all_of(
                [span.goes_back, None if span.start is OPEN else span.start == _FAR]
            )
        ),
        behaviours=(refuses(FLUID, only=reaches_the_kernel),),
        explanation="It adds 1 to the start in 32 bits.",
    ),
    Row(
        id="IDX5",
        title="A backward range that starts before the first element takes that element",
        kernels=("set_value", "strided_slice"),
        condition="the step is negative, and the start is below minus the axis's length",
        when=_any_span(_starts_before_first),
        trigger=Trigger.EMPTY,
        behaviours=(
            computes(
                ("2.6.2",),
                "starts at element 0",
                given=_rewrites("starts", _starts_before_first, lambda span: 0),
            ),
        ),
        keep_old="Start at 0.",
        rewrite=rewrites.start_at_first,
    ),
    Row(
        id="IDX6",
        title="A backward strided_slice that ends before the first element loses it",
        kernels=("strided_slice",),
        condition="the stride is negative, and the end is below minus the axis's length",
        when=_any_span(_ends_before_first),
        behaviours=(
            computes(
                ("2.6.2",),
                "stops before element 0",
                given=_rewrites("ends", _ends_before_first, lambda span: 0),
            ),
        ),
        size="[0, 1, 2, 3, 4] from 4 to -6 is [4, 3, 2, 1] on 2.6, and ends with 0 on the others.",
        keep_old="To keep 2.6's result, end at 0. To keep that of 1.8 on 2.6, end at -1.",
        rewrite=rewrites.end_as_before,
    ),
    Row(
        id="IDX7",
        title="An end of -1 with a negative step no longer means the front",
        kernels=("strided_slice", "set_value"),
        condition="the step is negative and the end is -1, as 2.6 saves `x[::-1]`",
        when=_any_span(_ends_at_minus_one),
        behaviours=(computes(BEFORE_3, "runs to the first element", given=_to_the_front),),
        explanation="From 3.0, -1 is the last element, as in Python, so the range is empty.",
        size="[0, 1, 2] reversed is [2, 1, 0], and [] from 3.0. set_value writes nothing.",
        keep_old="Write -2147483648 for the end.",
        rewrite=rewrites.run_to_the_front,
    ),
    Row(
        id="IDX8",
        title="A backward strided_slice counts its steps from the end of the range",
        kernels=("strided_slice",),
        condition="the stride is -2 or less, and steps from the lowest place miss the start",
        when=_any_span(_steps_miss_the_start),
        behaviours=(
            computes(
                FLUID,
                "steps up from the lowest place, and then reverses",
                given=_rewrites("starts", _steps_miss_the_start, _start_from_below),
            ),
        ),
        size="[0, 1, 2, 3, 4] from 4 to 0 by -2 is [3, 1] on 1.8, and [4, 2] later.",
        keep_old="Start where the steps lead if they are counted up from the lowest place.",
        rewrite=rewrites.count_from_below,
    ),
    Row(
        id="IDX9",
        title="strided_slice takes the first element for index -1",
        kernels=("strided_slice",),
        condition="a decreased axis has the range -1:0 and the infer flag -1",
        when=_takes_the_last,
        trigger=Trigger.VALUES,
        behaviours=(computes(SINCE_3, "takes element 0", given=_first_for_last),),
        explanation="`x[i, ::2]` is saved so if `i` is a tensor, and meets this when `i` is -1.",
        size="Another row of Input is returned.",
        keep_old="Put the last element's own range in the place of -1:0.",
        rewrite=rewrites.take_the_last,
    ),
    Row(
        id="IDX32",
        title="set_value no longer fits a value to a reversed axis",
        kernels=("set_value",),
        condition="the step is negative, the end is -1, and the value is as long as the range was",
        when=_any_span(_ends_at_minus_one),
        trigger=Trigger.INVALID,
        behaviours=(computes(BEFORE_3, "runs to the first element", given=_to_the_front),),
        explanation="2.6 saves `x[::-1] = y` so. From 3.0 the range is empty, and the op raises.",
        keep_old="Write -2147483648 for the end.",
        rewrite=rewrites.run_to_the_front,
    ),
)

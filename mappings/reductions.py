"""The reduce ops, mean and cumsum."""

import math
from typing import Any

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_3, SINCE_PHI, before, since
from oprun.core.rule import Rule
from oprun.core.tensors import (
    BFLOAT16,
    FLOAT32,
    FLOATS,
    INDICES,
    INT32,
    INT64,
    OPEN,
    Array,
    DType,
    Shape,
)
from oprun.core.tolerance import Tolerance, rounding_error
from oprun.releases.imitation import NoResultError
from oprun.releases.rewriting import NoRewriteError, Value, same_form
from oprun.releases.rows import (
    Effect,
    Maybe,
    Row,
    Trigger,
    computes,
    has_empty_input,
    refuses,
    strays,
)

from .building import Builder
from .c_arithmetic import quotient, running_sum

NUMERIC, TRUTHS = ("sum", "mean", "max", "min", "prod"), ("all", "any")
REDUCTIONS = (*NUMERIC, *TRUTHS)
_NAMES = {"dim": "axis", "keep_dim": "keepdim", "out_dtype": "dtype"}
RULES = (
    *(
        Rule(
            f"reduce_{name}",
            name,
            renames=_NAMES,
            held={"dim": ("dim",)},
            ignored_attrs=("in_dtype",),
        )
        for name in NUMERIC
    ),
    *(
        Rule(
            f"reduce_{name}",
            name,
            renames=_NAMES,
            ignored_attrs=("in_dtype", "out_dtype"),
            ignored_inputs=("AxisTensor", "AxisTensorList"),
        )
        for name in TRUTHS
    ),
    Rule("mean", "mean_all"),
    Rule("cumsum", held={"axis": ("axis",)}),
)

_VECTOR_BYTES = 32
_WHOLE_FLOAT32 = 2**24
"""Up to here, float32 has every integer."""


def _axes(call: Call) -> list[int]:
    rank = call.x.ndim
    if call.get("reduce_all") or not call.get("axis") or not rank:
        return list(range(rank))
    return sorted(axis % rank for axis in call["axis"])


def _is_whole(call: Call) -> bool:
    return bool(len(_axes(call)) == call.x.ndim)


def _count(call: Call) -> int:
    return math.prod(call.x.shape[axis] for axis in _axes(call))


def _out_dtype(call: Call) -> DType:
    return call.outputs["out"].dtype


def _terms(call: Call) -> Array:
    """In the output's shape, with one more axis for what is reduced, in Paddle's order."""
    axes = _axes(call)
    if not _is_whole(call):
        axes = list(call["axis"]) if call.x.ndim > 6 else axes[::-1]
    moved: Array = np.moveaxis(call.x, axes, range(-len(axes), 0)).astype(_out_dtype(call))
    return moved.reshape(*call.outputs["out"].shape, _count(call))


def _has_no_fluid_loop(x: Array, axis: Shape, reduce_all: bool) -> bool:
    return not reduce_all and x.ndim > 1 and (x.ndim > 4 or len(axis) == x.ndim)


def _worst(call: Call, terms: Array) -> Array:
    """What loses to every number."""
    return np.full_like(terms, -np.inf if call.kernel.name == "max" else np.inf)


def _best(call: Call, terms: Array) -> Any:
    choose = np.max if call.kernel.name == "max" else np.min
    return choose(np.concatenate([terms, _worst(call, _terms(call)[..., :1])], -1), -1)


def _without_nan(call: Call, x: Array) -> dict[str, Array]:
    return {"x": np.where(np.isnan(x), _worst(call, x), x)}


def _after_last_nan(call: Call) -> Any:
    """Only a reduction of every axis uses vectors, and those pass over NaN."""
    terms = _terms(call)
    is_nan, at = np.isnan(terms), np.arange(count := terms.shape[-1])
    in_vectors = at < (count - count % (_VECTOR_BYTES // terms.itemsize)) * _is_whole(call)
    last_nan = np.max(np.where(is_nan, at, -1), -1, keepdims=True)
    counts = np.where(in_vectors, ~is_nan, (at > last_nan) | (at == count - 1))
    return _best(call, np.where(counts, terms, _worst(call, terms)))


def _is_integer_mean(call: Call) -> bool:
    return _out_dtype(call) in INDICES and call.dtype in INDICES


def _leaves_whole_floats(call: Call) -> bool:
    return bool(np.any(np.abs(_terms(call).astype(float)).sum(-1) > _WHOLE_FLOAT32))


def _wrapped_mean(call: Call) -> Array:
    terms = _terms(call)
    return quotient(running_sum(terms, terms.dtype), np.array(terms.shape[-1]), "RED8")


def _float32_mean(call: Call) -> Array:
    terms = _terms(call)
    if _is_whole(call) and terms.shape[-1] >= _VECTOR_BYTES // FLOAT32.itemsize:
        raise NoResultError("RED8", Effect.UNMODELLED)
    return np.asarray(running_sum(terms, FLOAT32) / np.float32(terms.shape[-1])).astype(terms.dtype)


def _is_long_float_sum(call: Call) -> Maybe:
    if _out_dtype(call).kind in "iub":
        return False
    count = _count(call)
    return None if count is OPEN else count > (1 if _out_dtype(call) == BFLOAT16 else 64)


def _running_error(call: Call) -> Tolerance:
    dtype, magnitude = _out_dtype(call), call.unrounded(x=np.abs(call.widened()["x"]))["out"]
    coarser = 2**16 if dtype == BFLOAT16 else 1
    return Tolerance(rounding_error(dtype, coarser * _count(call), np.abs(magnitude)))


def _is_unreachable(call: Call) -> bool:
    if call.kernel.name == "sum":
        return bool(call.dtype == np.float16)
    return call.dtype.kind == "c" and not call["reduce_all"]


def _is_empty_and_retyped(call: Call) -> Maybe:
    return _out_dtype(call) != call.dtype and has_empty_input(call)


def _is_lone_and_exclusive(x: Array, exclusive: bool) -> Maybe:
    if not exclusive or any(size not in (1, OPEN) for size in x.shape):
        return False
    return None if OPEN in x.shape else True


def _passing_over_nan(g: Builder, call: Call, x: Value) -> Any:
    if g.old not in FLUID:
        raise NoRewriteError("the old result hangs on where the NaN lies")
    return g.again(X=g.without_nan(x, -np.inf if call.kernel.name == "max" else np.inf))


def _sum_over_count(g: Builder, call: Call, x: Value) -> Any:
    if not call.knows("axis"):
        raise NoRewriteError("only the run tells its axes")
    (count,) = g.sizes([math.prod(g.size(x, axis) for axis in _axes(call))])
    return g.again("reduce_sum", out_dtype=x.dtype) / g.cast(count, x.dtype)


def _zero_if_lone(g: Builder, x: Value) -> Value:
    out = g.again()
    counts = g.cast(g.full_like(out, 0), INT32) + math.prod(g.shape(x))
    return g.where(counts > 1, out, 0)


def _cast_first(g: Builder, call: Call, x: Value) -> Any:
    if g.old in SINCE_3:
        raise NoRewriteError("the old dtype hangs on whether the input is empty")
    return g.again(X=g.cast(x, _out_dtype(call)))


ROWS = (
    Row(
        id="RED1",
        title="A reduction of every axis became a scalar",
        kernels=(*REDUCTIONS, "mean_all"),
        condition="every axis is reduced, and none is kept",
        when=lambda call: call.outputs["out"].ndim == 0,
        behaviours=(computes(FLUID, "gives the shape [1]", shaped=lambda out: out.reshape((1,))),),
        changed_in="2.5",
        size="The value is the same, but the shape is [] and not [1].",
        keep_old="Follow it with a reshape2 to [1].",
        rewrite=same_form,
    ),
    Row(
        id="RED2",
        title="The sum of int32 became int64",
        kernels=("sum",),
        condition="int32, with no `out_dtype`",
        when=lambda x, dtype: x.dtype == INT32 and dtype is None,
        behaviours=(computes(FLUID, "gives int32, which wraps", given=lambda: {"dtype": INT32}),),
        size="The output has another dtype.",
        keep_old="Set `out_dtype` to 2, which is int32.",
        rewrite=lambda g: g.again(out_dtype=INT32),
    ),
    Row(
        id="RED3",
        title="Only reduce_sum still has `out_dtype`",
        kernels=NUMERIC[1:],
        condition="`out_dtype` is not the input's",
        when=lambda x, dtype: dtype is not None and dtype != x.dtype,
        behaviours=(computes(SINCE_PHI, "ignores it", given=lambda: {"dtype": None}),),
        size="The output has another dtype.",
        keep_old="Cast the input first.",
        rewrite=lambda g, x, dtype: g.again(X=g.cast(x, dtype), out_dtype=None, in_dtype=None),
    ),
    Row(
        id="RED4",
        title="Early reductions take fewer calls",
        kernels=REDUCTIONS,
        condition="an empty `dim`, or a rank of 0 or above 6",
        when=lambda x, axis: not axis or not 1 <= x.ndim <= 6,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="RED5",
        title="Early reductions leave some outputs unwritten",
        kernels=REDUCTIONS,
        condition="no `reduce_all`, and a rank above 4 or a `dim` that lists all of several axes",
        when=_has_no_fluid_loop,
        behaviours=(strays(FLUID, "returns uninitialised memory"),),
        size="The old result is arbitrary.",
        keep_old="There is nothing to keep: the later result is the right one.",
    ),
    Row(
        id="RED6",
        title="Some releases cannot reduce an empty tensor",
        kernels=REDUCTIONS,
        condition="the input has no elements",
        when=has_empty_input,
        trigger=Trigger.EMPTY,
        behaviours=(
            refuses(("2.6.2",)),
            refuses(
                ("3.0.0",),
                only=lambda call: (
                    call.kernel.name != "sum"
                    and (call.kernel.name not in TRUTHS or call["reduce_all"])
                ),
            ),
            refuses(
                since("3.1.1"),
                only=lambda call: call.kernel.name in ("max", "min") and _count(call) == 0,
            ),
            strays(
                since("3.1.1"),
                "leaves the output of reduce_all or reduce_any unwritten if `reduce_all` is set",
                only=lambda call: call.kernel.name in TRUTHS and call["reduce_all"],
            ),
        ),
        explanation="As 1.8.5 does, oprun gives what changes no result: 0 for a sum, and the "
        "lowest value for a maximum.",
        no_rewrite="Only a reduced axis can be padded, so an empty batch would take a branch "
        "around the op.",
    ),
    Row(
        id="RED7",
        title="NaN came to win a maximum or minimum",
        kernels=("max", "min"),
        condition="the input holds NaN",
        when=lambda x: x.dtype in FLOATS,
        when_values=lambda x: np.isnan(x).any(),
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(FLUID, "passes over NaN", given=_without_nan),
            computes(("2.6.2",), "forgets what came before a NaN", gives=_after_last_nan),
        ),
        size="The maximum of [2, NaN, 1] is 2 on 1.8.5, 1 on 2.6.2, and NaN later.",
        keep_old="For the result of 1.8.5, first replace NaN by -inf for a maximum, or by inf.",
        rewrite=_passing_over_nan,
    ),
    Row(
        id="RED8",
        title="The mean of large integers is inexact",
        kernels=("mean",),
        condition="integers whose absolute values add up to more than 2^24",
        when=_is_integer_mean,
        when_values=_leaves_whole_floats,
        trigger=Trigger.SPECIAL_VALUES,
        behaviours=(
            computes(before("3.1.1"), "lets the sum wrap", gives=_wrapped_mean),
            computes(
                since("3.1.1"),
                "lets the sum wrap",
                only=lambda reduce_all: reduce_all,
                gives=_wrapped_mean,
            ),
            computes(since("3.1.1"), "computes in float32", gives=_float32_mean),
        ),
        explanation="With `reduce_all`, nothing changed. The float32 sum is not modelled where "
        "`dim` takes in every axis and there are 8 terms or more.",
        size="From 3.1.1 on, the mean of [16777217] is 16777216.",
        keep_old="Use reduce_sum, and divide by the count with elementwise_div.",
        rewrite=_sum_over_count,
    ),
    Row(
        id="RED9",
        title="A long sum is a running sum",
        kernels=("sum", "mean", "mean_all"),
        condition="more than 64 floats are added, or any in bfloat16",
        when=_is_long_float_sum,
        trigger=Trigger.ROUNDING,
        behaviours=(computes(RELEASES, "rounds after every term", tolerance=_running_error),),
        size="20,000 times 0.1 in float32 gives 1999.66.",
    ),
    Row(
        id="RED10",
        title="Some registered kernels cannot be reached",
        kernels=("sum", "prod"),
        condition="a float16 sum, or a complex product without `reduce_all`",
        when=_is_unreachable,
        behaviours=(refuses(SINCE_PHI),),
    ),
    Row(
        id="RED11",
        title="Early cumsum takes fewer calls",
        kernels=("cumsum",),
        condition="`axis` is below -1, or the input is a scalar",
        when=lambda x, axis: axis < -1 or x.ndim == 0,
        behaviours=(
            strays(FLUID, "leaves a scalar's output unwritten", only=lambda x, axis: axis == -1),
            refuses(FLUID),
        ),
    ),
    Row(
        id="RED12",
        title="An exclusive cumsum of one element came to return it",
        kernels=("cumsum",),
        condition="`exclusive`, and the whole input is one element",
        when=_is_lone_and_exclusive,
        behaviours=(
            computes(SINCE_PHI, "ignores `exclusive`", given=lambda: {"exclusive": False}),
        ),
        size="[5] gives [5], not [0].",
        keep_old="Take 0 `where` the input has one element.",
        rewrite=_zero_if_lone,
    ),
    Row(
        id="RED13",
        title="An empty sum may keep the input's dtype",
        kernels=("sum",),
        condition="the input has no elements, and the output should have another dtype",
        when=_is_empty_and_retyped,
        trigger=Trigger.EMPTY,
        behaviours=(
            computes(("3.0.0",), "keeps it", given=lambda x: {"dtype": x.dtype}),
            computes(
                since("3.1.1"),
                "keeps it",
                only=lambda call: _out_dtype(call) != INT64,
                given=lambda x: {"dtype": x.dtype},
            ),
        ),
        explanation="From 3.1.1 on, int64 is given where it is due.",
        keep_old="Cast the input first.",
        rewrite=_cast_first,
    ),
    Row(
        id="RED14",
        title="An empty complex mean came to be NaN in its real part only",
        kernels=("mean", "mean_all"),
        condition="a complex input with no elements",
        when=lambda call: call.dtype.kind == "c" and has_empty_input(call),
        trigger=Trigger.EMPTY,
        behaviours=(
            computes(since("3.1.1"), "gives NaN + 0i", gives=lambda out: np.full_like(out, np.nan)),
        ),
        no_rewrite="It would take a branch around the op for empty tensors, and a rewrite has no "
        "branches.",
    ),
    Row(
        id="RED15",
        title="A matrix cannot stand in a list of axes",
        kernels=NUMERIC,
        condition="`dim` is a list of tensors, one of which has a rank above 1",
        when=lambda call: any(x.ndim > 1 for name, x in call.inputs.items() if name != "X"),
        behaviours=(refuses(SINCE_PHI),),
    ),
)

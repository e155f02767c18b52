"""Ops that turn ids into rows."""

from typing import Any

import numpy as np

from oprun.core.declaration import FLUID, SINCE_PHI
from oprun.core.rule import Rule
from oprun.core.tensors import BFLOAT16, FLOAT32, INT32, Array
from oprun.releases.rewriting import Substitute, Value
from oprun.releases.rows import Behaviour, Effect, Row, Trigger, holds_int64, refuses, strays

from .building import Builder

_TABLE = {"Ids": "x", "W": "weight"}
# These shape the gradient, or place the table on parameter servers.
_TRAINING_ATTRS = (
    *("entry", "entry_config", "epmap", "grad_inplace", "height_sections", "is_distributed"),
    *("is_sparse", "is_test", "remote_prefetch", "slot", "table_class", "table_names"),
    "trainer_id",
)

RULES = (
    Rule("lookup_table", renames=_TABLE, ignored_attrs=_TRAINING_ATTRS),
    Rule("lookup_table_v2", "embedding", renames=_TABLE),
    *(
        Rule(op, kernel, renames={"depth": "num_classes"}, held={"depth": ("depth_tensor",)})
        for op, kernel in (("one_hot", "legacy_one_hot"), ("one_hot_v2", "one_hot"))
    ),
)

ONE_HOTS = ("one_hot", "legacy_one_hot")


def _is_outside(ids: Array, count: int) -> Array:
    return np.asarray((ids < 0) | (ids >= count))


def _escapes_the_check(x: Array, weight: Array, padding_idx: int) -> bool:
    """Without a padding row, -1 passes for it. With one, no id is checked."""
    outside = x[_is_outside(x, len(weight))]
    if padding_idx == -1:
        return bool(outside.size and np.all(outside == -1))
    return bool(np.any(outside != padding_idx))


def _by_one_hot_v2(g: Builder, x: Value, num_classes: int, allow_out_of_range: bool) -> Any:
    """In float32, which is all that PIR's one_hot gives."""
    plain: dict[str, Any] = {"allow_out_of_range": False, "dtype": FLOAT32}
    if not allow_out_of_range:
        return g.again("one_hot_v2", X=x, **plain)
    depth = g.inputs.get("depth_tensor") or g.constant(num_classes, x.dtype)
    is_inside = (x >= 0) & (x < g.cast(depth, x.dtype))
    rows = g.again("one_hot_v2", X=g.where(is_inside, x, 0), **plain)
    return rows * g.unsqueeze(g.cast(is_inside, FLOAT32), x.ndim)


SUBSTITUTES = (
    Substitute(
        ("one_hot",),
        "Drop the last axis of `X` with squeeze2, and use one_hot_v2.",
        lambda g, x, num_classes, allow_out_of_range: _by_one_hot_v2(
            g, g.squeeze(x, x.ndim - 1), num_classes, allow_out_of_range
        ),
    ),
)


ROWS = (
    Row(
        id="LOOK1",
        title="one_hot is gone",
        kernels=("legacy_one_hot",),
        condition="always",
        behaviours=(Behaviour(SINCE_PHI, Effect.LACKS, "has no such op"),),
        keep_old="Drop the last axis of `X` with squeeze2, and use one_hot_v2.",
    ),
    Row(
        id="LOOK2",
        title="`allow_out_of_range` no longer allows anything",
        kernels=("one_hot",),
        condition="`allow_out_of_range`, with an id below 0 or not below `depth`",
        when=lambda allow_out_of_range: allow_out_of_range,
        when_values=lambda x, num_classes: _is_outside(x, num_classes).any(),
        trigger=Trigger.VALUES,
        behaviours=(refuses(SINCE_PHI),),
        size="A row of zeros becomes an error.",
        keep_old="Replace the ids that are out of range by 0, and multiply their rows by 0.",
        rewrite=_by_one_hot_v2,
    ),
    Row(
        id="LOOK3",
        title="1.8 refuses some one-hot calls",
        kernels=ONE_HOTS,
        condition="`X` has rank 0, `depth_tensor` is int64, or `dtype` is bfloat16 or complex",
        when=lambda call, x, dtype: (
            not x.ndim or holds_int64(call) or dtype == BFLOAT16 or dtype.kind == "c"
        ),
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="LOOK4",
        title="1.8 refuses int32 ids",
        kernels=("embedding",),
        condition="`Ids` is int32",
        when=lambda x: x.dtype == INT32,
        behaviours=(refuses(FLUID),),
    ),
    Row(
        id="LOOK5",
        title="Ids outside the table are not checked",
        kernels=("embedding",),
        condition="an id is -1; or, with a `padding_idx`, any id lies outside the table",
        when_values=_escapes_the_check,
        trigger=Trigger.INVALID,
        behaviours=(strays(SINCE_PHI, "reads a row from outside the table"),),
        explanation="1.8 raises an error, as lookup_table does on every release.",
        keep_old="Check the ids before the model runs.",
    ),
)

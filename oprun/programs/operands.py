"""What the ops of a saved program can take in each of their inputs."""

import enum
import functools
import re
from typing import NamedTuple


class Takes(enum.Enum):
    ANY = "any number"
    PASSED_ON = "any number, which comes out again, so that later ops decide"
    SIGNED = "any number, and the sign decides how it is rounded"
    HALVES = "any number, and exact halves are its edge"
    NONZERO = "a divisor"
    POSITIVE = "only numbers above 0"
    INDEX = "0 up to a size"
    SORTED = "indices that never fall"
    SHAPE_ONLY = "anything, since no value is read"
    UNKNOWN = "perhaps an index, a size or a flag"


class Operand(NamedTuple):
    takes: Takes
    size_of: str | None = None
    """For an index, the input that it points into, or the attribute that holds the size."""
    axis: int | str = 0
    """Of that input, or the attribute that names it."""
    factor: str | None = None
    """For what is passed on, the attribute by which it is multiplied."""
    offset: str | None = None
    """And the attribute that is added to it."""


_MOVERS = (
    r"assign|cast|concat|stack|split|unstack|tile|expand(_v2|_as|_as_v2)?|(strided_)?slice|flip"
    r"|(reshape|squeeze|unsqueeze|transpose|flatten)2?|flatten_contiguous_range|gather(_nd)?"
)
# Patterns of op types and of slots. The first row that fits counts.
_TABLE = (
    (r"shape|size|fill_(any|zeros)_like|.*_batch_size_like", "X|Input", Operand(Takes.SHAPE_ONLY)),
    (r"lookup_table(_v2)?|fused_embedding_seq_pool", "Ids", Operand(Takes.INDEX, "W")),
    (r"one_hot(_v2)?", "X", Operand(Takes.INDEX, "depth")),
    (r"gather", "Index", Operand(Takes.INDEX, "X", "axis")),
    (r"scatter", "Ids", Operand(Takes.INDEX, "X")),
    (r"index_select", "Index", Operand(Takes.INDEX, "X", "dim")),
    (r"index_sample", "Index", Operand(Takes.INDEX, "X", 1)),
    (r"(take|put)_along_axis", "Index", Operand(Takes.INDEX, "Input", "Axis")),
    (r"cross_entropy2?", "Label", Operand(Takes.INDEX, "X", -1)),
    (r"softmax_with_cross_entropy", "Label", Operand(Takes.INDEX, "Logits", "axis")),
    (r"segment_pool", "SegmentIds", Operand(Takes.SORTED)),
    (r"sequence_mask|bincount|shard_index|.*_shift|elementwise_pow", "X|Y", Operand(Takes.UNKNOWN)),
    (r"elementwise_(floordiv|mod|div)", "X", Operand(Takes.SIGNED)),
    (r"elementwise_(floordiv|mod|div)", "Y", Operand(Takes.NONZERO)),
    (r"reciprocal", "X", Operand(Takes.NONZERO)),
    (r"log(2|10|1p)?|r?sqrt", "X", Operand(Takes.POSITIVE)),
    (r"round|rint|floor|ceil|trunc", "X", Operand(Takes.HALVES)),
    (r"scale", "X", Operand(Takes.PASSED_ON, factor="scale", offset="bias")),
    (_MOVERS, "X|Input", Operand(Takes.PASSED_ON)),
    (r".*", "X|Y|Input|x|y", Operand(Takes.ANY)),
)


@functools.cache
def operand(op_type: str, slot: str) -> Operand:
    """A gradient op takes what its forward op does."""
    forward = re.sub(r"(_grad)+$", "", op_type)
    fitting = (
        row
        for ops, slots, row in _TABLE
        if re.fullmatch(ops, forward) and re.fullmatch(slots, slot)
    )
    return next(fitting, Operand(Takes.UNKNOWN))

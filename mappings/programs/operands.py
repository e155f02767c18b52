"""What the ops of a saved program can take in each of their inputs, for seeding it."""

from oprun.core.roles import Operand, Takes

_MOVERS = (
    r"assign|cast|concat|stack|split|unstack|tile|expand(_v2|_as|_as_v2)?|(strided_)?slice|flip"
    r"|(reshape|squeeze|unsqueeze|transpose|flatten)2?|flatten_contiguous_range|gather(_nd)?"
)
# Patterns of op types and of slots. The first row that fits counts.
OPERANDS = (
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
    (r"reshape2", "X", Operand(Takes.PASSED_ON, is_bias=True)),
    (r"elementwise_add", "X|Y", Operand(Takes.ANY, is_bias=True)),
    (_MOVERS, "X|Input", Operand(Takes.PASSED_ON)),
    (r".*", "X|Y|Input|x|y", Operand(Takes.ANY)),
)

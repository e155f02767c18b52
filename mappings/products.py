"""Matrix products."""

from oprun.core.rule import Rule

RULES = (
    Rule("mul", "matmul_with_flatten"),
    Rule("matmul", "legacy_matmul", ignored_attrs=("fused_reshape_Out", "fused_transpose_Out")),
    Rule("matmul_v2", "matmul", renames={"trans_x": "transpose_x", "trans_y": "transpose_y"}),
    Rule("bmm"),
)

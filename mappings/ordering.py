"""arg_max, arg_min, argsort and the top k."""

from oprun.core.rule import Rule

RULES = (
    Rule("arg_max", "argmax", held={"axis": ("axis",)}),
    Rule("arg_min", "argmin", held={"axis": ("axis",)}),
    Rule("argsort"),
    Rule("top_k", "topk_v1", held={"k": ("K",)}),
    Rule("top_k_v2", "topk", held={"k": ("K",)}),
)

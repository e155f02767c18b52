"""Comparisons, logical ops, and choosing by a condition."""

from oprun.core.rule import Rule

COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")

RULES = (
    *(Rule(op, ignored_attrs=("force_cpu",)) for op in COMPARISONS),
    *map(Rule, ("logical_and", "logical_or", "logical_not", "where")),
    Rule("where_index", "nonzero"),
)

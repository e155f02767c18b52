"""Ops that turn ids into rows."""

from oprun.core.rule import Rule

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

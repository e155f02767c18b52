"""The reduce ops, mean and cumsum."""

from oprun.core.rule import Rule

_NAMES = {"dim": "axis", "keep_dim": "keepdim", "out_dtype": "dtype"}
NUMERIC, TRUTHS = ("sum", "mean", "max", "min", "prod"), ("all", "any")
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

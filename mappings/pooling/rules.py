"""The legacy ops of the pooling family."""

from dataclasses import replace

from oprun.core.rule import Rule

_KSIZE = {"ksize": "kernel_size"}
# Later releases spell "required" as an empty default.
POOLS = [Rule(f"pool{n}d", renames=_KSIZE, defaults={"pooling_type": None}) for n in (2, 3)]
# The ops declare none of these, but Paddle's Python layers write them.
_UNDECLARED = ("pooling_type", "exclusive", "data_format", "padding_algorithm")
WITH_INDEX = [
    Rule(f"max_pool{n}d_with_index", renames=_KSIZE, ignored_attrs=_UNDECLARED) for n in (2, 3)
]
FORWARD = (*POOLS, *WITH_INDEX, Rule("maxout"))

# The migration renamed the double grad, and later releases renamed its slots too.
DOUBLE_GRAD = POOLS[0].gradient(op="pool2d_double_grad", kernel="pool2d_double_grad")
LATEST = replace(DOUBLE_GRAD, renames={**_KSIZE, "grad_x@GRAD": "x", "grad_out@GRAD": "out"})

RULES = (
    *FORWARD,
    Rule("max_pool2d_v2"),
    *(rule.gradient() for rule in FORWARD),
    replace(DOUBLE_GRAD, op="pool2d_grad_grad", runs_as=LATEST),
    replace(DOUBLE_GRAD, runs_as=LATEST),
    LATEST,
)

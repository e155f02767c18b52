"""The legacy names of the activations."""

from oprun.core.rule import Rule

_NAMED_ALIKE = (
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "gelu", "thresholded_relu"),
    *("sigmoid", "tanh", "swish", "silu", "mish", "softplus", "softmax", "log_softmax"),
    *("tanh_shrink", "softsign"),
)

RULES = (
    *map(Rule, _NAMED_ALIKE),
    Rule("brelu", "hardtanh"),
    Rule("hard_sigmoid", "hardsigmoid"),
    Rule("hard_swish", "hardswish"),
    Rule(
        "dropout",
        renames={"dropout_prob": "p", "dropout_implementation": "mode"},
        ignored_inputs=("Seed",),
        ignored_attrs=("seed", "fix_seed"),
    ),
)

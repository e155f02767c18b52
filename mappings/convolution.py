"""Convolutions, their transposes, and unfold."""

from oprun.core.rule import Rule

# Only oneDNN's and cuDNN's kernels read these.
_BACK_END_ATTRS = (
    *("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_weights", "fuse_activation"),
    *("fuse_alpha", "fuse_beta", "fuse_brelu", "fuse_brelu_threshold", "fuse_relu"),
    *("fuse_relu_before_depthwise_conv", "fuse_residual_connection"),
)
_RENAMES = {"Input": "x", "Output": "out"}

RULES = (
    *(
        Rule(
            op,
            renames=_RENAMES,
            ignored_inputs=("Bias", "ResidualData"),
            ignored_attrs=_BACK_END_ATTRS,
        )
        for op in ("conv2d", "depthwise_conv2d")
    ),
    Rule("conv3d", renames=_RENAMES, ignored_inputs=("ResidualData",)),
    *(
        Rule(op, renames=_RENAMES, ignored_inputs=("Bias",), held={"output_size": ("output_size",)})
        for op in ("conv2d_transpose", "depthwise_conv2d_transpose")
    ),
    Rule("unfold", renames={"Y": "out"}),
)

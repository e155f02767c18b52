"""Convolutions, their transposes, and unfold."""

from collections.abc import Callable

import numpy as np

from oprun.core.call import Call
from oprun.core.declaration import FLUID, RELEASES, SINCE_PHI, between
from oprun.core.rule import Rule
from oprun.core.tensors import FLOAT32, OPEN, Array, Shape
from oprun.releases.rows import Behaviour, Effect, Row, Trigger, computes, refuses

# Only oneDNN's and cuDNN's kernels read these.
_BACK_END_ATTRS = (
    *("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_weights", "fuse_activation"),
    *("fuse_alpha", "fuse_beta", "fuse_brelu", "fuse_brelu_threshold", "fuse_relu"),
    "fuse_residual_connection",
)
_RENAMES = {"Input": "x", "Output": "out"}

RULES = (
    *(
        Rule(
            op,
            renames=_RENAMES,
            ignored_inputs=("Bias", "ResidualData"),
            ignored_attrs=(*_BACK_END_ATTRS, *more),
        )
        for op, more in (("conv2d", ["fuse_relu_before_depthwise_conv"]), ("depthwise_conv2d", []))
    ),
    Rule("conv3d", renames=_RENAMES, ignored_inputs=("ResidualData",)),
    *(
        Rule(op, renames=_RENAMES, ignored_inputs=("Bias",), held={"output_size": ("output_size",)})
        for op in ("conv2d_transpose", "depthwise_conv2d_transpose")
    ),
    Rule("unfold", renames={"Y": "out"}),
)

FORWARD = ("conv2d", "depthwise_conv2d", "conv3d")
TRANSPOSED = ("conv2d_transpose", "depthwise_conv2d_transpose")

_FUSED: dict[str, Callable[[Array, float], Array]] = {
    "relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "relu6": lambda x, alpha: np.clip(x, 0, alpha),
    "swish": lambda x, alpha: x / (1 + np.exp(-alpha * x)),
}


def _pads_output(output_padding: Shape, output_size: Shape) -> bool:
    return any(output_padding) and not output_size


def _pads_a_whole_stride(output_padding: Shape, output_size: Shape, strides: Shape) -> bool:
    pairs = zip(output_padding, strides, strict=False)
    return not output_size and any(extra >= stride for extra, stride in pairs)


def _residual(call: Call) -> Array | None:
    return call.inputs.get("ResidualData") if call.hint("fuse_residual_connection") else None


def _asks_for_fusion(call: Call) -> bool:
    has_term = "Bias" in call.inputs or _residual(call) is not None
    is_fused = has_term or call.hint("fuse_activation") in _FUSED
    return is_fused and call.asks_for_onednn and call.dtype == FLOAT32


def _fused(call: Call, out: Array) -> Array:
    for term in (np.reshape(call.inputs.get("Bias", 0), (-1, 1, 1)), _residual(call)):
        out = out if term is None else (out + term).astype(out.dtype)
    activation = _FUSED.get(call.hint("fuse_activation"))
    return activation(out, call.hint("fuse_alpha")) if activation else out


ROWS = (
    Row(
        id="CONV1",
        title="`output_padding` is ignored",
        kernels=TRANSPOSED,
        condition="`output_padding` is not all 0, and there is no `output_size`",
        when=_pads_output,
        about=("output_padding",),
        behaviours=(
            computes(FLUID, "leaves the extra rows out", given=lambda: {"output_padding": ()}),
        ),
        explanation="The attribute is newer than 1.8, so only a downgrade meets this.",
        size="The output is shorter by `output_padding`.",
        keep_old="Clear `output_padding`.",
        rewrite=lambda g: g.again(output_padding=None),
    ),
    Row(
        id="CONV2",
        title="An `output_padding` that only the dilation allows is refused",
        kernels=TRANSPOSED,
        condition="`output_padding` is no less than the stride, and there is no `output_size`",
        when=_pads_a_whole_stride,
        behaviours=(
            refuses(
                SINCE_PHI,
                "raises an error, unless the batch is empty",
                only=lambda x: x.shape[0] != 0,
            ),
        ),
        explanation="Its inference allows anything below the dilation, but its kernel does not.",
        keep_old="Clear `output_padding`, which 1.8 ignores.",
        rewrite=lambda g: g.again(output_padding=None),
    ),
    Row(
        id="CONV3",
        title="A convolution fails on an empty batch",
        kernels=FORWARD,
        condition="the batch is empty",
        when=lambda x: None if x.shape[0] is OPEN else x.shape[0] == 0,
        trigger=Trigger.EMPTY,
        behaviours=(
            Behaviour(FLUID, Effect.CRASHES, "divides by zero"),
            refuses(between("2.6.2", "3.0.0")),
        ),
    ),
    Row(
        id="CONV4",
        title="oneDNN no longer applies what was fused into a convolution",
        kernels=("conv2d",),
        condition="`use_mkldnn` in float32, with `Bias`, `ResidualData` or `fuse_activation`",
        when=_asks_for_fusion,
        trigger=Trigger.ONEDNN,
        behaviours=(
            Behaviour(
                FLUID,
                Effect.UNMODELLED,
                "may fail or give another result with channels last",
                only=lambda data_format: data_format.endswith("C"),
            ),
            computes(FLUID, "adds both, and applies the activation", gives=_fused),
        ),
        explanation="A model that was saved after oneDNN's passes holds these. The plain kernels, "
        "and oprun, ignore them.",
        size="The bias and the activation are lost.",
        keep_old="Follow the convolution with elementwise_add and the activation as ops.",
    ),
    Row(
        id="CONV5",
        title="The relu that was fused before a depthwise convolution is left out",
        kernels=("depthwise_conv2d",),
        condition="`fuse_relu_before_depthwise_conv` is set",
        when=lambda fuse_relu_before_depthwise_conv: fuse_relu_before_depthwise_conv,
        about=("fuse_relu_before_depthwise_conv",),
        behaviours=(
            computes(
                RELEASES,
                "convolves the negative inputs too",
                given=lambda: {"fuse_relu_before_depthwise_conv": False},
            ),
        ),
        explanation="Only the CUDA kernel reads the attribute.",
    ),
)

"""pool2d, pool3d, their with_index forms and maxout."""

from dataclasses import replace

from oprun.kernel import AttrType
from oprun.mapping import Attr, Rule

_BACK_END_HINTS = {"use_cudnn": False, "use_mkldnn": False, "use_onednn": False}
_QUANTIZER_HINTS = {
    "is_test": False,
    "use_quantizer": False,
    "mkldnn_data_type": "float32",
    "onednn_data_type": "",
}


def _window_attrs(rank: int) -> tuple[Attr, ...]:
    return (
        Attr("ksize", AttrType.INTS),
        Attr("strides", AttrType.INTS, (1,) * rank),
        Attr("paddings", AttrType.INTS, (0,) * rank),
    )


def _pool(rank: int, channels_first: str) -> Rule:
    return Rule(
        op=f"pool{rank}d",
        kernel=f"pool{rank}d",
        inputs=("X",),
        attrs=(
            *_window_attrs(rank),
            Attr("ceil_mode", AttrType.BOOL, False),
            Attr("exclusive", AttrType.BOOL, True),
            Attr("data_format", AttrType.STRING, channels_first),
            Attr("pooling_type", AttrType.STRING),
            Attr("global_pooling", AttrType.BOOL, False),
            Attr("adaptive", AttrType.BOOL, False),
            Attr("padding_algorithm", AttrType.STRING, "EXPLICIT"),
        ),
        outputs=("Out",),
        renames={"ksize": "kernel_size"},
        ignored_attrs=_BACK_END_HINTS | (_QUANTIZER_HINTS if rank == 2 else {}),
    )


def _pool_with_index(rank: int) -> Rule:
    return Rule(
        op=f"max_pool{rank}d_with_index",
        kernel=f"max_pool{rank}d_with_index",
        inputs=("X",),
        attrs=(
            *_window_attrs(rank),
            Attr("global_pooling", AttrType.BOOL, False),
            Attr("adaptive", AttrType.BOOL, False),
            Attr("ceil_mode", AttrType.BOOL, False),
        ),
        outputs=("Out", "Mask"),
        renames={"ksize": "kernel_size"},
        # The op declares none of these, but Paddle's Python layers write them.
        ignored_attrs=dict.fromkeys(
            (
                "pooling_type",
                "exclusive",
                "data_format",
                "padding_algorithm",
                "use_cudnn",
                "use_mkldnn",
            )
        ),
    )


POOL2D = _pool(2, "NCHW")
POOL3D = _pool(3, "NCDHW")
WITH_INDEX = (_pool_with_index(2), _pool_with_index(3))
MAXOUT = Rule(
    op="maxout",
    kernel="maxout",
    inputs=("X",),
    attrs=(Attr("groups", AttrType.INT), Attr("axis", AttrType.INT, 1)),
    outputs=("Out",),
)
DOUBLE_GRAD = replace(POOL2D, op="pool2d_double_grad", kernel="pool2d_double_grad")

RULES = (
    POOL2D,
    POOL3D,
    MAXOUT,
    *WITH_INDEX,
    *(
        rule.gradient(inputs=("X", "Out", "Out@GRAD"), outputs=("X@GRAD",))
        for rule in (POOL2D, POOL3D, MAXOUT)
    ),
    *(rule.gradient(inputs=("X", "Mask", "Out@GRAD"), outputs=("X@GRAD",)) for rule in WITH_INDEX),
    # The migration renamed the double grad, and later releases renamed its slots too.
    replace(DOUBLE_GRAD, op="pool2d_grad_grad"),
    DOUBLE_GRAD,
    replace(
        DOUBLE_GRAD,
        inputs=("grad_x@GRAD",),
        outputs=("grad_out@GRAD",),
        renames={**POOL2D.renames, "grad_x@GRAD": "x", "grad_out@GRAD": "out"},
    ),
)

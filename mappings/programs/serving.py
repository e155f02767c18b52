"""Where Paddle Inference and the translation to PIR leave the executor. Measured with AVX2."""

from oprun.core.declaration import SINCE_3, SINCE_PHI
from oprun.core.tensors import FLOAT32, OPEN
from oprun.releases.rows import Effect, Maybe, any_of
from oprun.releases.serving import Hazard, Likeness, Site

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
_PRODUCTS = ("matmul", "matmul_v2")
_ONEDNN_OFF = "Call `config.disable_mkldnn()`."


def _fusable(site: Site | None, *types: str) -> Site | None:
    """The op before this one, if it is of these types and nothing else reads it."""
    source = site and site.source
    return source if source and source.type in types and len(source.readers) == 1 else None


def _is_float32(site: Site) -> bool:
    return bool(site.call.dtype == FLOAT32)


def _is_nchw(site: Site) -> bool:
    return _is_float32(site) and site.call["data_format"] != "NHWC"


def _ends_a_convolution(site: Site) -> bool:
    site = _fusable(site, "batch_norm") or site
    added = _fusable(site, "elementwise_add")
    if added and added.call["y"].ndim == 1:
        site = added
    return _is_float32(site) and _fusable(site, *_CONVOLUTIONS) is not None


def _follows_a_folded_norm(site: Site) -> bool:
    convolution = _fusable(_fusable(site, "batch_norm"), *_CONVOLUTIONS)
    return convolution is not None and _is_nchw(convolution)


def _is_fused_attention(site: Site) -> Maybe:
    sliced = _fusable(_fusable(_fusable(site, *_PRODUCTS), "scale"), "slice")
    heads = sliced and sliced.source
    return None if heads and heads.type == "transpose2" and heads.call.x.ndim == 5 else False


def _adds_to_a_folded_product(site: Site) -> Maybe:
    """`mul` goes to PIR as a product of matrices between two reshapes."""
    if not _is_float32(site) or site.call["y"].ndim != 1:
        return False
    if product := _fusable(site, "mul"):
        return bool(product.call["x_num_col_dims"] > 1)
    product = _fusable(_fusable(site, "reshape2"), *_PRODUCTS)
    return None if product and product.call.x.ndim == 2 < site.call.x.ndim else False


def _reshapes_a_transpose_into_a_list(site: Site) -> Maybe:
    is_listed = any(reader.type in ("concat", "stack", "sum") for reader in site.readers)
    if not (is_listed and _is_float32(site) and _fusable(site, "transpose2")):
        return False
    return None if {0, OPEN}.intersection(site.call["shape"]) else True


def _resizes_by_a_fraction(site: Site) -> Maybe:
    if not _is_nchw(site) or site.call["align_corners"]:
        return False
    scales = site.call["scale"]
    if scales and OPEN not in scales and all(scale == int(scale) > 0 for scale in scales):
        return False
    pairs = zip(site.call.x.shape[2:], site.call.outputs["out"].shape[2:], strict=True)
    return any_of(None if OPEN in (old, new) else not old or new % old > 0 for old, new in pairs)


LIKENESSES = (
    *(
        Likeness(row=row, like="1.8.5", ops=("pool2d",), releases=SINCE_PHI, when=_is_nchw)
        for row in ("P1", "P2a")
    ),
    Likeness(row="FUNC1", like="3.3.1", ops=("round",), releases=SINCE_PHI, when=_is_float32),
    Likeness(
        row="ACT2",
        like="1.8.5",
        ops=("relu6",),
        releases=SINCE_PHI,
        pir=False,
        when=_ends_a_convolution,
    ),
)

HAZARDS = (
    Hazard(
        id="ROUTE1",
        title="A fusion of affine_channel forgets the batch_norm before it",
        ops=("affine_channel",),
        releases=SINCE_PHI,
        pir=False,
        when=_follows_a_folded_norm,
        effect=Effect.COMPUTES,
        text="scales the convolution's filter but not its bias, with no error",
        blamed_pass="conv_affine_channel_onednn_fuse_pass",
        remedy='Call `config.delete_pass("conv_affine_channel_onednn_fuse_pass")`.',
    ),
    Hazard(
        id="ROUTE2",
        title="oneDNN's pad corrupts the heap",
        ops=("pad",),
        releases=SINCE_PHI,
        when=_is_float32,
        effect=Effect.CRASHES,
        text="crashes or hangs",
        remedy=f"{_ONEDNN_OFF} Or pad by `pad3d`, between `unsqueeze2` and `squeeze2`.",
    ),
    Hazard(
        id="ROUTE3",
        title="oneDNN's nearest resize picks other pixels unless it enlarges by a whole number",
        ops=("nearest_interp_v2",),
        releases=SINCE_PHI,
        when=_resizes_by_a_fraction,
        effect=Effect.COMPUTES,
        text="takes the pixel that is nearest by its centre",
        remedy=_ONEDNN_OFF,
    ),
    Hazard(
        id="ROUTE4",
        title="The fusion of self-attention needs AVX-512",
        ops=("softmax",),
        releases=("2.6.2",),
        when=_is_fused_attention,
        effect=Effect.CRASHES,
        text="dies of SIGILL on a CPU without it",
        blamed_pass="self_attention_fuse_pass",
        remedy='Call `config.delete_pass("self_attention_fuse_pass")`.',
    ),
    Hazard(
        id="ROUTE5",
        title="On PIR, a fusion of a product and its bias drops the reshape between them",
        ops=("elementwise_add",),
        releases=SINCE_3,
        pir=True,
        when=_adds_to_a_folded_product,
        effect=Effect.COMPUTES,
        text="gives another shape, on which a later op may fail",
        blamed_pass="matmul_reshape_add_fuse_pass",
        remedy='Call `config.delete_pass("matmul_reshape_add_fuse_pass")`.',
    ),
    Hazard(
        id="ROUTE6",
        title="On PIR, a reshape that is fused into a transpose keeps the old type",
        ops=("reshape2",),
        releases=SINCE_3,
        pir=True,
        when=_reshapes_a_transpose_into_a_list,
        effect=Effect.REFUSES,
        text="raises at the list that holds it",
        blamed_pass="operator_reshape_onednn_fuse_pass",
        remedy='Call `config.delete_pass("operator_reshape_onednn_fuse_pass")`.',
    ),
    Hazard(
        id="ROUTE7",
        title="On PIR, oneDNN cannot take a resize's list of doubles",
        ops=("bilinear_interp_v2", "nearest_interp_v2"),
        releases=("3.3.1",),
        pir=True,
        when=_is_float32,
        effect=Effect.REFUSES,
        text="raises in ConvertPirAttribute2RuntimeAttribute",
        blamed_pass="onednn_placement_pass",
        remedy=_ONEDNN_OFF,
    ),
    Hazard(
        id="ROUTE8",
        title="mul on sequences is translated to PIR with a wrong reshape",
        ops=("mul",),
        releases=SINCE_3,
        onednn=False,
        pir=True,
        when=lambda site: site.reads_sequences,
        effect=Effect.REFUSES,
        text="raises in that reshape",
        remedy="Use `matmul_v2`, and set `axis` to -1 in the elementwise op after it.",
    ),
)

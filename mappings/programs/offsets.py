"""Ops that do not hand their input's sequence offsets (LoD) on to a result with as many rows."""

from oprun.core.call import Call
from oprun.core.declaration import SINCE_3, SINCE_PHI
from oprun.core.roles import Marked, Trait
from oprun.releases.rewriting import Detour, Value
from oprun.releases.rows import Effect
from oprun.releases.serving import Hazard

from ..building import Builder

_REDUCTIONS = (f"reduce_{name}" for name in ("sum", "mean", "max", "min", "prod", "all", "any"))
_STOPPED = {
    "LOD1": (("abs", "conv2d", "conv3d", "depthwise_conv2d", *_REDUCTIONS), SINCE_PHI),
    "LOD2": (("expand",), SINCE_3),
}

TRAITS = (
    Marked(
        Trait.DROPS_LOD,
        r"arg_(max|min)|.*_transpose|transpose2?|max_pool.d_with_index|maxout|meshgrid|(p_)?norm"
        r"|pixel_shuffle|shuffle_channel|unfold|where|yolo_box|shape|unstack|expand_as_v2|rnn"
        r"|fill_constant_batch_size_like|set_value|segment_pool|take_along_axis|lod_reset",
    ),
    *(Marked(Trait.DROPS_LOD, "|".join(ops), releases=since) for ops, since in _STOPPED.values()),
)

HAZARDS = tuple(
    Hazard(
        id=name,
        title="An op no longer hands on its input's sequence offsets",
        ops=ops,
        releases=since,
        onednn=False,
        when=lambda site: site.offsets_are_needed,
        effect=Effect.COMPUTES,
        text="gives its result no lod, which an output of the model or a later op needs",
        remedy="Follow it with a lod_reset whose Y is the op's input.",
    )
    for name, (ops, since) in _STOPPED.items()
)


def _with_the_inputs_offsets(g: Builder, call: Call) -> Value:
    return g.with_offsets(g.again(), g.inputs[call.signature.inputs[0]])


DETOURS = tuple(
    Detour(ops, "lod_reset hands the offsets on.", _with_the_inputs_offsets, faults=(name,))
    for name, (ops, _) in _STOPPED.items()
)

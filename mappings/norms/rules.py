"""The legacy names of the norms."""

from oprun.core.call import Call
from oprun.core.rule import Rule
from oprun.sampling import Draw

_Y = {"Y": "out"}
_RUNNING = {"MeanOut": "Mean", "VarianceOut": "Variance"}


def _with_idle_momentum(draw: Draw, call: Call) -> Call:
    """A tensor that holds the momentum shows only if the attribute says something else."""
    if "MomentumTensor" not in call.inputs or draw.flag("the same momentum", 3):
        return call
    return call.replace(attrs={**call.attrs, "momentum": 0.25})


RULES = (
    Rule(
        "batch_norm",
        renames=_Y,
        held={"momentum": ("MomentumTensor",)},
        in_place=_RUNNING,
        respell=_with_idle_momentum,
    ),
    # No CPU build registers this op, so nothing of it could be measured.
    Rule(
        "sync_batch_norm",
        renames=_Y,
        defaults={
            "is_test": False,
            "momentum": 0.9,
            "epsilon": 1e-5,
            "data_layout": "NCHW",
            "use_global_stats": False,
            "trainable_statistics": False,
        },
        ignored_attrs=("fuse_with_relu",),
        ignored_inputs=("MomentumTensor",),
        in_place=_RUNNING,
    ),
    Rule("layer_norm", renames=_Y),
    Rule("group_norm", renames=_Y),
    Rule("instance_norm", renames=_Y),
    *map(Rule, ("affine_channel", "lrn", "norm", "p_norm")),
)

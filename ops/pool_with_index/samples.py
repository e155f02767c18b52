"""Generated calls and benchmark workloads for max pooling with positions."""

from collections.abc import Mapping

from oprun.core.tensors import Array, DType
from oprun.sampling import Draw, Sample, Workload

from ..pool.samples import cells, geometry, sliding, stretched_axes, stretched_geometry, window_mode

WORKLOADS = {
    2: (Workload("max-index", (16, 64, 112, 112), sliding(3, 2, 1)),),
    3: (Workload("max-index-3d", (2, 32, 56, 56, 56), sliding(3, 2, 1, rank=3)),),
}


def _blank_last_entries(inputs: Mapping[str, Array]) -> dict[str, Array]:
    """A -1 in the last plane, from where a kernel that follows it lands in the plane before."""
    mask = inputs["mask"].copy()
    mask[-1:, -1:, ..., -1:] = -1
    return {"mask": mask}


def max_pool_with_index(rank: int, draw: Draw, dtype: DType) -> Sample:
    if draw.stretched:
        shape, attrs = stretched_geometry(
            draw, rank, draw.in_turn("stretched", stretched_axes(rank))
        )
        return Sample({"x": draw.values(tuple(shape), dtype)}, attrs)
    mode = window_mode(draw)
    found = geometry(draw, rank, mode)
    x = cells(draw, found, dtype, mode, "max")
    blanked = draw.flag("blanked mask", 12)
    return Sample({"x": x}, found.attrs, alter=_blank_last_entries if blanked else None)

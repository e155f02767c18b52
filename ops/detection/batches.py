"""How the rows of one tensor are shared out among the images of a batch."""

import itertools

import numpy as np

from oprun.core.errors import InputError
from oprun.core.slots import Lod
from oprun.core.tensors import Array
from oprun.sampling import Draw


def offsets_of(counts: Array | None, lod: Lod) -> list[int]:
    """Where each image's rows start, and then the end. Counts overrule sequence offsets."""
    if counts is not None:
        return [0, *np.cumsum(counts).tolist()]
    return list(lod[-1]) if lod else []


def require_offsets(name: str, offsets: list[int], rows: int) -> None:
    if not offsets:
        raise InputError(f"`{name}` needs a lod, or counts, to tell which image each row is of")
    if offsets != sorted(offsets) or (offsets[0], offsets[-1]) != (0, rows):
        counts = [end - start for start, end in itertools.pairwise(offsets)]
        raise InputError(f"the images must share the {rows} rows of `{name}`, but have {counts}")


def random_offsets(draw: Draw, images: int, rows: int) -> list[int]:
    return [0, *sorted(draw.integer(0, rows) for _ in range(images - 1)), rows]


def random_boxes(draw: Draw, shape: tuple[int, ...], extent: float) -> Array:
    """Rows of x1, y1, x2, y2, which often overlap."""
    corners = draw.rng.uniform(0, 0.6 * extent, (*shape, 2))
    return np.concatenate(
        [corners, corners + draw.rng.uniform(0.1, 0.6, corners.shape) * extent], -1
    )

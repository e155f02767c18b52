"""What comparing outputs with the releases does not show: offsets, and oprun's own answers."""

import numpy as np
import pytest

import oprun
from oprun import catalog
from oprun.releases.imitation import foretell

BOXES = np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]] * 2)
SCORES = np.float32([[[0.9, 0.8, 0.7]], [[0.1, 0.6, 0.1]]])
KEEP_ALL = {"nms_top_k": -1, "keep_top_k": -1, "background_label": -1}


def suppression(op, threshold):
    attrs = {**KEEP_ALL, "score_threshold": threshold}
    return catalog.bind(op, {"BBoxes": BOXES, "Scores": SCORES}, attrs)


@pytest.mark.parametrize(
    ("op", "threshold", "release", "lod"),
    [
        ("multiclass_nms", 0.2, "3.3.1", ((0, 2, 3),)),
        ("multiclass_nms", 2.0, "3.3.1", ((0, 1),)),
        ("multiclass_nms3", 0.2, "3.3.1", None),
        ("matrix_nms", 0.2, "1.8.5", ((0, 3, 4),)),
        ("matrix_nms", 2.0, "1.8.5", ((0, 0, 0),)),
        ("matrix_nms", 0.2, "2.6.2", None),
    ],
)
def test_detections_have_the_offsets_that_the_release_gives(op, threshold, release, lod):
    assert foretell(suppression(op, threshold), release).get("out_lod") == lod


@pytest.mark.parametrize(("threshold", "kept"), [(0.49, 1), (0.51, 2)])
def test_a_diamond_covers_half_of_its_square(threshold, kept):
    polygons = np.float32([[[0, 0, 2, 0, 2, 2, 0, 2], [1, 0, 0, 1, 1, 2, 2, 1]]])
    inputs = {"BBoxes": polygons, "Scores": np.float32([[[0.9, 0.8]]])}
    attrs = {**KEEP_ALL, "score_threshold": 0.0, "nms_threshold": threshold}
    assert oprun.run("multiclass_nms", inputs, attrs)["Out"].shape == (kept, 10)


def pool(boxes, counts):
    x = np.ones((len(counts), 1, 3, 3), np.float32)
    inputs = {"X": x, "ROIs": np.float32(boxes), "RoisNum": np.int32(counts)}
    return oprun.run("roi_align", inputs, {"aligned": True})["Out"].ravel().tolist()


def test_a_box_without_samples_pools_to_zero():
    assert pool([[0, 0, 2, 2], [1, 1, 1, 1], [2, 2, 0, 0]], [3]) == [1, 0, 0]


@pytest.mark.parametrize("counts", [[2], [2, -1]])
def test_the_counts_must_share_out_the_boxes(counts):
    with pytest.raises(oprun.InputError, match="must share the 1 rows of ROIs"):
        pool([[0, 0, 2, 2]], counts)

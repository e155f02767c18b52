"""The weights that well-known networks keep under a norm, for `bench --sweep`."""

from oprun.core.tensors import OPEN
from oprun.sampling import Workload

# Each limit is near the typical norm of normal values, so that about half the slices are scaled.
LAYERS = (
    Workload("transe-entities", (OPEN, 50), {"p": 2.0, "axis": 0, "max_norm": 7.0}),
    Workload("glove-embeddings", (OPEN, 300), {"p": 2.0, "axis": 0, "max_norm": 17.3}),
    Workload("vgg-filters", (512, 512, 3, 3), {"p": 2.0, "axis": 0, "max_norm": 68.0}),
    Workload("arcface-classes", (512, OPEN), {"p": 2.0, "axis": 1, "max_norm": 22.6}),
)

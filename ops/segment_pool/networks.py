"""The segment pools of well-known networks, for `bench --sweep`. `OPEN` is the number of rows."""

from oprun.core.tensors import OPEN
from oprun.sampling import Workload

LAYERS = (
    Workload("gat-softmax-max", (OPEN, 8), {"pooltype": "MAX"}),
    Workload("schnet-energies", (OPEN, 1), {"pooltype": "SUM"}),
    Workload("voxelnet-centroids", (OPEN, 3), {"pooltype": "MEAN"}),
    Workload("deepfm-bags", (OPEN, 10), {"pooltype": "SUM"}),
    Workload("gcn-hidden", (OPEN, 16), {"pooltype": "SUM"}),
    Workload("pointpillars-max", (OPEN, 64), {"pooltype": "MAX"}),
    Workload("graphsage-mean", (OPEN, 602), {"pooltype": "MEAN"}),
)

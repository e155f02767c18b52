"""The gathers and scatters of well-known networks, for `bench --sweep`. `OPEN` is the batch."""

from oprun.core.tensors import OPEN
from oprun.sampling import Workload

TAKE_LAYERS = (
    Workload("llama-sorted-logits", (OPEN, 32000), {"axis": 1}),
    Workload("deberta-positions", (OPEN, 12, 256, 256), {"axis": 3}),
    Workload("mae-unshuffle", (OPEN, 196, 512), {"axis": 1}),
    Workload("pointnet-points", (OPEN, 4096, 3), {"axis": 1}),
    Workload("gcn-nodes", (OPEN, 256), {"axis": 0}),
    Workload("lstm-reversed-steps", (128, OPEN, 300), {"axis": 0}),
)
PUT_LAYERS = (
    Workload("llama-unsorted-logits", (OPEN, 32000), {"axis": 1, "reduce": "assign"}),
    Workload("c51-projection", (OPEN, 51), {"axis": 1, "reduce": "add"}),
    Workload("tome-merge", (OPEN, 197, 768), {"axis": 1, "reduce": "add"}),
    Workload("gin-messages", (OPEN, 64), {"axis": 0, "reduce": "add"}),
)

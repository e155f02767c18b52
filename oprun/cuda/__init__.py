"""What the ops' CUDA kernels are written on. Nothing here needs CuPy until a card is opened."""

from oprun.cuda.buffer import Buffer
from oprun.cuda.card import PACK_BYTES, WARP, Card, Threshold, pack_length, power_of_two
from oprun.cuda.template import Template

__all__ = [
    "PACK_BYTES",
    "WARP",
    "Buffer",
    "Card",
    "Template",
    "Threshold",
    "pack_length",
    "power_of_two",
]

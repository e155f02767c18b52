"""Ops that give a tensor another shape, or join and split tensors."""

from oprun.core.rule import Rule

RULES = (
    Rule("reshape2", "reshape", held={"shape": ("ShapeTensor", "Shape")}),
    Rule("concat", held={"axis": ("AxisTensor",)}),
)

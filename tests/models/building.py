"""The saved programs, and small ones built for a test."""

import json
import pkgutil
from pathlib import Path

from click.testing import CliRunner

from oprun.programs.formats import schema

SAVED = Path(__file__).with_name("saved")
"""Written by real releases, with Paddle's own op counts."""
EXPORTED = Path(__file__).with_name("exported")
"""More from real releases; each name ends in the writer's major version."""

OVERHANGING = {
    "pooling_type": "avg",
    "ksize": [3, 3],
    "strides": [2, 2],
    "ceil_mode": True,
    "exclusive": False,
}
_KINDS = {bool: "bool", int: "int32", float: "float32", str: "string"}


class Builder:
    def __init__(self, version=1008005):
        self.message = schema.message("Program")
        self.message.version.number = version
        self.root = self.block(-1)

    def block(self, parent):
        return self.message.blocks.add(index=len(self.message.blocks), parent=parent)

    def variable(self, name, shape, dtype="float32", *, weight=False, block=None):
        variable = (block or self.root).variables.add(name=name.encode(), persistable=weight)
        variable.type.kind = schema.DENSE_TENSOR
        tensor = variable.type.dense.tensor
        tensor.dtype = next(number for number, known in schema.DTYPES.items() if known == dtype)
        tensor.shape.extend(shape)
        return name

    def op(self, op_type, inputs, outputs, *, block=None, **attrs):
        """An attribute is a Python value, or a pair of a kind and a stored value."""
        op = (block or self.root).ops.add(type=op_type.encode())
        for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
            for slot, names in given.items():
                slots.add(
                    name=slot.encode(), variables=[name.encode() for name in names.split(",")]
                )
        for name, value in attrs.items():
            if not isinstance(value, tuple):
                kind = "int32s" if isinstance(value, list) else _KINDS[type(value)]
                value = kind, value.encode() if kind == "string" else value
            number = list(schema.ATTRIBUTE_KINDS).index(value[0])
            op.attrs.add(name=name.encode(), kind=number, **dict([value]))
        return self

    def save(self, folder):
        path = folder / "__model__"
        path.write_bytes(self.message.SerializeToString())
        return path


def one_op(op_type, shape, dtype="float32", version=1008005, **attrs):
    builder = Builder(version)
    builder.variable("x", shape, dtype)
    builder.variable("y", [-1] * len(shape), dtype)
    return builder.op(op_type, {"X": "x"}, {"Out": "y"}, **attrs)


def oprun(*arguments):
    main = pkgutil.resolve_name("oprun.cli:main")
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def report(*arguments):
    """The exit status and the JSON."""
    outcome = oprun(*arguments, "--json", "-")
    return outcome.exit_code, json.loads(outcome.stdout)

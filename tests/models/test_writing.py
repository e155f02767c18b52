"""A program keeps its blocks, and can be written again."""

from dataclasses import replace

import pytest

from oprun.core.tensors import FLOAT32, OPEN
from oprun.programs.formats import desc, schema
from oprun.programs.formats.writing import encode
from oprun.programs.graph import Attribute, Op, Variable
from oprun.programs.loading import load

from .building import EXPORTED, SAVED, one_op

PATTERNS = ("*/__model__", "**/*.pdmodel")
DESCS = sorted(path for top in (SAVED, EXPORTED) for each in PATTERNS for path in top.glob(each))
UNKNOWN_FIELD = b"\xf8\x07\x2a"


@pytest.mark.parametrize("path", DESCS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_real_program_is_written_as_it_was_read(path):
    written = encode(load(path))
    assert schema.message("Program", written) == schema.message("Program", path.read_bytes())
    assert len(written) == path.stat().st_size
    assert encode(desc.read(path, written)) == written


def test_a_changed_program_keeps_the_fields_that_oprun_does_not_know(tmp_path):
    builder = one_op("scale", [2], scale=2.0, bias=1.0, stale=1, op_callstack=("strings", [b"a"]))
    (saved,) = builder.root.ops
    saved.inputs.add(name=b"ScaleTensor")
    holders = (builder.message, builder.root, builder.root.variables[0], saved, saved.attrs[1])
    for holder in holders:
        holder.MergeFromString(UNKNOWN_FIELD)
    program = load(builder.save(tmp_path))
    (block,), (op,) = program.blocks, program.ops
    middle = Variable("middle", (OPEN, 3), FLOAT32)
    attrs = {"scale": Attribute("float64", 0.1), "bias": op.attrs["bias"]}
    block.variables.append(middle)
    block.ops = [
        replace(op, outputs={"Out": (middle,)}, attrs=attrs),
        Op("pow", 0, 1, {"X": (middle,)}, op.outputs, {"factor": Attribute("variable", (middle,))}),
    ]
    written = encode(program)
    first, second = desc.read(tmp_path, written).ops
    assert (first.attrs, first.writes, second.attr("factor")) == (
        attrs,
        second.reads[:1],
        (*first.writes,),
    )
    assert (first.writes[0].shape, first.writes[0].dtype) == ((OPEN, 3), FLOAT32)
    assert written.count(UNKNOWN_FIELD) == len(holders)
    assert b"ScaleTensor" in written
    assert b"op_callstack" in written


def test_ops_own_their_bodies():
    legacy, pir = load(EXPORTED / "loop_v1"), load(EXPORTED / "unet_v3.json")
    owners = [(op.type, op.bodies[0].number) for op in legacy.blocks[0].ops if op.bodies]
    assert owners == [("while", 1), ("conditional_block", 2), ("conditional_block", 3)]
    assert "tanh_0.tmp_0" in [variable.name for variable in legacy.blocks[1].variables]
    (loop,) = [op for op in pir.ops if op.bodies]
    (body,) = loop.bodies
    assert [v.shape for v in body.arguments] == [v.shape for v in loop.writes]
    assert (body.ops[-1].type, pir.roots) == ("cf.yield", pir.blocks[:1])

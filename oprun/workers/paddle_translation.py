"""Turns a ProgramDesc into PIR JSON with the translator of Paddle 3."""

from __future__ import annotations

from pathlib import Path

import paddle

from .paddle_registry import core


def translate(source: str, target: str, inputs: list[str]) -> None:
    """`save_inference_model` is not used, since it renames the outputs and reorders the inputs."""
    program = paddle.pir.translate_to_pir(core.ProgramDesc(Path(source).read_bytes()))
    block = program.global_block()
    feeds = {op.attrs()["name"]: op for op in block.ops if op.name() == "pd_op.feed"}
    with paddle.static.program_guard(program):
        for name in inputs:
            fed = feeds[name].result(0)
            fed.replace_all_uses_with(paddle.static.data(name, fed.shape, fed.dtype))
            block.remove_op(feeds[name])
    for op in sorted((op for op in block.ops if op.name() == "pd_op.fetch"), key=_column):
        block.move_op_to_block_end(op)
    core.serialize_pir_program(program, target)


def _column(fetch: paddle.pir.Operation) -> int:
    return int(fetch.attrs()["col"])

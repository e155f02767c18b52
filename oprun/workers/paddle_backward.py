"""Paddle's own backward pass through one op."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Callable

from .paddle_registry import core, fluid

if TYPE_CHECKING:
    from .wire import Array

NO_KERNEL = re.compile(r"no kernels which are registered|does not have kernel|is not registered")
"""The registry cannot tell, since it has some gradient kernels under another name than the op's."""


def declared_outputs(op: str, named: list[str]) -> list[str]:
    """With the op's other slots, where it may keep what its gradient needs."""
    slots = {name.partition(".")[0] for name in named}
    proto = fluid.framework.OpProtoHolder.instance().get_op_proto(op)
    return [*named, *(slot.name for slot in proto.outputs if slot.name not in slots)]


def append(
    program: Any, upstream: dict[str, Array], varied: list[str], refusals: Callable[[], Any]
) -> dict[str, str]:
    """Adds the gradient ops. Returns the variable that holds each input's gradient, if it has one.

    `upstream` is by the name of the output's variable, and is to be loaded as `in_arriving_NAME`.
    """
    block = program.global_block()
    op = block.ops[0].type
    if not (core.has_grad_op_maker(op) and core.has_non_empty_grad_op_maker(op)):
        raise NotImplementedError(f"Paddle has no gradient of {op}")
    arriving = []
    for name, array in upstream.items():
        # Sizes that tensors hold are unknown until the run, and the backward pass compares them.
        block.var(name).desc.set_shape(array.shape)
        block.var(name).stop_gradient = False
        arriving.append(
            block.create_var(
                name=f"in_arriving_{name}", shape=array.shape, dtype=array.dtype, persistable=True
            )
        )
    sources = [block.var(f"in_{name}") for name in varied]
    for variable in block.vars.values():
        if variable.name.startswith("in_"):
            variable.stop_gradient = not any(variable is source for source in sources)
    with refusals(), fluid.program_guard(program):
        found = fluid.backward.gradients(list(map(block.var, upstream)), sources, arriving)
    for gradient in filter(lambda variable: variable is not None, found):
        gradient.persistable = True
    return {name: each.name for name, each in zip(varied, found) if each is not None}

"""The call of an op's gradient."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from oprun import catalog
from oprun.core.call import Call
from oprun.core.slots import by_slot, flatten
from oprun.core.tensors import Array, DType, Shape
from oprun.devices.ref import Reference

Forward: TypeAlias = Callable[[Call], Mapping[str, Array]]


def backward(
    call: Call, upstream: Callable[[Shape, DType], Array], forward: Forward | None = None
) -> Call | None:
    """The call of the op's gradient at this point, or None if it has none here.

    `upstream` makes the incoming gradient, and `forward` (`ref` by default) the outputs it reads.
    """
    gradient = catalog.gradient(call.validated().signature)
    if gradient is None:
        return None
    wanted = gradient.kernel.inputs
    if call.kernel.gradient_of is not None:
        # A double grad takes only what arrives at the gradient's output.
        first = call.outputs[call.kernel.outputs[0]]
        known = {wanted[0]: upstream(first.shape, first.dtype)}
    else:
        known = flatten(call.tensors)
        if any(name in call.outputs for name in wanted):
            known |= call.signature.to_kernel((forward or Reference().run)(call))
        for name, meta in call.outputs.items():
            if f"{name}_grad" in wanted:
                known[f"{name}_grad"] = upstream(meta.shape, meta.dtype)
    inputs = gradient.to_legacy({name: known[name] for name in wanted if name in known})
    held = {slot: call.shown_attrs[slot] for slot in by_slot(call.inputs) if slot in gradient.held}
    grad_call = catalog.bind(gradient.op, inputs, {**call.attrs, **held})
    if call.kernel.gradient_of is not None and grad_call.refusal:
        return None  # a double grad may exist for some attributes only
    return grad_call

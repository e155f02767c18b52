"""A device's gradient of an op that has no gradient kernel among oprun's specs."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from oprun.compare.trial import run_isolated
from oprun.core.call import Call
from oprun.core.errors import UnsupportedError
from oprun.core.kernel import Kernel
from oprun.core.rule import Rule, Signature
from oprun.core.slots import flatten, gradient_name, slot_of
from oprun.core.tensors import Array
from oprun.core.tolerance import SELECTED
from oprun.devices.base import Device
from oprun.devices.outside.kernels import KernelFileDevice
from oprun.devices.outside.paddle import PaddleDevice


def is_offered(device: Device, forward: Signature) -> bool:
    if isinstance(device, KernelFileDevice):
        return device.offers(_signature(forward).kernel)
    return isinstance(device, PaddleDevice)


def gradients(
    device: Device, call: Call, upstream: Mapping[str, Array], varied: Collection[str]
) -> dict[str, Array]:
    """By `X@GRAD`, for those of the `varied` inputs that have one. `upstream` is by output.

    Paddle runs its own backward pass. A kernel file's `KERNEL_grad` gets the forward arguments, the
    first output and its gradient, and returns the inputs' gradients in their order.
    """
    if isinstance(device, PaddleDevice):
        return device.backward(call, upstream, varied)
    if call.mapping is None or not isinstance(device, KernelFileDevice):
        raise UnsupportedError(f"{device.name} has no gradient of {call.op}; Paddle may have one")
    signature, first = _signature(call.signature), call.signature.outputs[0]
    outputs = {name: x for name, x in call.compute().items() if not name.endswith("_lod")}
    inputs = call.signature.to_legacy(flatten(call.tensors))
    inputs |= {n: x for n, x in call.signature.to_legacy(outputs).items() if slot_of(n) == first}
    inputs |= {gradient_name(name): x for name, x in upstream.items()}
    attrs = call.signature.to_legacy_attrs(call.settings)
    return run_isolated(device, Call(signature.op, inputs, attrs, signature, call.lod), None)


@functools.cache
def _signature(forward: Signature) -> Signature:
    kernel, out = forward.kernel, forward.kernel.outputs[0]
    names = {name: forward.legacy_names[name] for name in (*kernel.inputs, out)}
    names |= {f"{name}_grad": gradient_name(slot) for name, slot in names.items()}
    names |= {name: forward.legacy_names[name] for name in kernel.attrs}

    def infer(call: Call) -> dict[str, Any]:
        return {f"{name}_grad": call[name] for name in kernel.inputs}

    spec = Kernel(
        name=f"{kernel.name}_grad",
        inputs=(*kernel.inputs, out, f"{out}_grad"),
        attrs=kernel.attrs,
        outputs=tuple(f"{name}_grad" for name in kernel.inputs),
        reference=_no_reference,
        infer=infer,
        tolerance=SELECTED,
        dtype_of=kernel.dtype_of,
        optional=kernel.optional,
        lists=tuple(n + end for n in kernel.lists if n in names for end in ("", "_grad")),
        sequences=kernel.sequences,
        gradient_of=kernel.name,
    )
    rule = Rule(f"{forward.op}_grad", renames={slot: name for name, slot in names.items()})
    return Signature(rule, spec, {}, {})


def _no_reference() -> NoReturn:
    raise UnsupportedError("only differences of the forward op can tell this gradient")

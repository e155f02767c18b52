"""Generated calls with one thing changed, which reach what a spec's `sample` does not."""

from typing import Any

import numpy as np

from oprun.checks.calls import random_calls
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.rule import BACK_END_HINTS
from oprun.sampling import Draw


def mutated_call(op: str, seed: int, *, gradients: bool = True) -> Call:
    draw = Draw(seed, budget=24)
    calls = list(random_calls(op, draw))
    call = draw.choice(calls if gradients else calls[:1])
    changes = [_change_attribute] * 3 * bool(call.signature.read_attrs)
    changes += [_change_tensor] * 2 * bool(call.inputs)
    return draw.choice([*changes, _change_hint])(call, draw)


def _other(draw: Draw, value: Any, kind: AttrType) -> Any:
    if kind.is_list:
        value = list(value or ())
        changed = [*value[:-1], _other(draw, (value or [0])[-1], kind.element)]
        return draw.choice([changed, changed, changed[::-1], [*value, 1], value[1:], []])
    if kind is AttrType.BOOL:
        return not value
    if kind is AttrType.STRING:
        return draw.choice(["other", "", str(value).swapcase()])
    if kind is AttrType.DTYPE:
        return draw.choice([-1, 0, 2, 3, 5, 6])
    return draw.choice([0, -1, -2, 1, 2, 9] if kind.is_integer else [0.0, -1.0, 0.5, 2.0, 11.0])


def _change_attribute(call: Call, draw: Draw) -> Call:
    attrs = dict(call.attrs)
    name, kind, default = draw.choice(list(call.signature.read_attrs.values()))
    value = attrs.pop(name, default)
    if not draw.chance(0.2):
        attrs[name] = _other(draw, value, kind)
    return call.replace(attrs=attrs)


def _change_hint(call: Call, draw: Draw) -> Call:
    """An attribute that oprun ignores should make no difference to a release either."""
    kinds = {bool: AttrType.BOOL, float: AttrType.FLOAT, int: AttrType.INT}
    hints = [
        (name, default)
        for name, default in call.signature.hints.items()
        if type(default) in kinds and name not in BACK_END_HINTS
    ]
    if not hints:
        return call
    name, default = draw.choice(hints)
    return call.replace(attrs={**call.attrs, name: _other(draw, default, kinds[type(default)])})


def _change_tensor(call: Call, draw: Draw) -> Call:
    inputs = dict(call.inputs)
    slot = draw.choice(list(inputs))
    x = np.atleast_1d(inputs.pop(slot))
    axis = draw.integer(0, x.ndim - 1)
    number = x.astype(np.int8) if x.dtype == bool else x
    with np.errstate(all="ignore"):
        changed = draw.choice(
            [
                x[None],
                x[..., None],
                x.reshape(-1)[0] if x.size else x,
                np.concatenate([x, x], axis),
                x.take([], axis),
                x.take(range(x.shape[axis])[:1], axis),
                x.real.astype(draw.choice(["float64", "float32", "int32", "int64"])),
                (number + 3).astype(x.dtype),
                (number - 3).astype(x.dtype),
                np.flip(x, axis),
                None,
            ]
        )
    if changed is not None:
        inputs[slot] = np.array(changed, order="C")
    return call.replace(inputs=inputs)

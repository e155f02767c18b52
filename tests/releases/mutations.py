"""Generated calls with one thing changed, which mostly makes them invalid."""

import numpy as np

from oprun import catalog
from oprun.checks.calls import random_calls
from oprun.kernel import AttrType
from oprun.sampling import Draw


def mutated_call(op, seed):
    draw = Draw(seed, budget=24)
    legacy = draw.choice(list(random_calls(op, draw, np.dtype("float32"))))
    return draw.choice([_change_attribute, _change_attribute, _change_tensor])(legacy, draw)


def _change_attribute(legacy, draw):
    attrs = dict(legacy.attrs)
    name, kind, default = draw.choice(catalog.rule(legacy.op).attrs)
    value = attrs.pop(name, default)
    if draw.chance(0.1):
        return legacy._replace(attrs=attrs)
    if kind is AttrType.INTS:
        changed = [*value[:-1], draw.choice([0, -1, 9])]
        attrs[name] = draw.choice([changed, changed, changed, [*value, 1], []])
    elif kind is AttrType.BOOL:
        attrs[name] = not value
    elif kind is AttrType.STRING:
        attrs[name] = "other"
    else:
        attrs[name] = draw.choice([0, -1, 2, 11])
    return legacy._replace(attrs=attrs)


def _change_tensor(legacy, draw):
    slot = draw.choice(list(legacy.inputs))
    x = np.atleast_1d(legacy.inputs[slot])
    axis = draw.integer(0, x.ndim - 1)
    changed = draw.choice(
        [
            x[None],
            np.concatenate([x, x], axis),
            x.take([], axis),
            x.take(range(x.shape[axis])[:1], axis),
            x.astype(np.float64),
            x + 3,
            x - 3,
            np.flip(x, axis),
        ]
    )
    return legacy._replace(inputs={**legacy.inputs, slot: np.ascontiguousarray(changed)})

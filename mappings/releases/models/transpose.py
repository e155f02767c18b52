"""transpose and transpose2."""

import numpy as np

from oprun.differences import Outline
from oprun.imitation import Faults, Model, Outputs


def transpose(call: Outline, faults: Faults) -> Outputs:
    (x,) = call.data.values()
    if "T24" in faults:
        x = np.moveaxis(x, 1, -1)
    axis = range(x.ndim) if "T23" in faults else call.attrs["axis"]
    if call.is_grad:
        return {"x_grad": np.moveaxis(x, range(x.ndim), axis).copy()}
    return {"out": x.transpose(axis).copy()}


MODELS: dict[str, Model] = {"transpose": transpose, "transpose_grad": transpose}

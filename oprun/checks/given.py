"""Outputs that the user has already computed, judged like any device's."""

from collections.abc import Mapping

import numpy as np

from oprun.cases import Case
from oprun.checks.verify import CaseCheck, Criteria
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.slots import flatten
from oprun.core.tensors import Array
from oprun.core.tolerance import Override
from oprun.devices.base import Device
from oprun.results import Result


class _Given(Device):
    name = "the outputs given"
    fills = (None,)

    def __init__(self, outputs: Mapping[str, Array]) -> None:
        self._outputs = {slot: np.asarray(array) for slot, array in outputs.items()}

    def run(self, call: Call, fill: int | None = None) -> dict[str, Array]:
        return self._outputs

    def describe(self) -> str:
        return self.name


def check_given(call: Call, outputs: object, override: Override | None) -> Result:
    signature = call.signature
    if not isinstance(outputs, Mapping):
        example = f"{{{signature.outputs[0]!r}: array}}"
        raise InputError(f"outputs must be a dict by slot, such as {example}")
    signature.require_known_outputs(outputs)
    listed = {slot: list(x) for slot, x in outputs.items() if slot in signature.lists}
    given = {slot: x for slot, x in outputs.items() if slot not in listed} | flatten(listed)
    present = {slot: array for slot, array in call.inputs.items() if array is not None}
    case = Case("call", call.replace(inputs=present))
    check = CaseCheck(case, Criteria(override=override))
    check.require_outputs(given)
    return check.on(_Given(given))

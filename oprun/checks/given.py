"""Outputs that the user has already computed, judged like any device's."""

from collections.abc import Mapping

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks.verify import CaseCheck, Criteria
from oprun.devices.base import Device
from oprun.errors import InputError
from oprun.mapping import LegacyCall
from oprun.results import Result
from oprun.tensors import Array
from oprun.tolerance import Override


class _Given(Device):
    name = "the outputs given"
    fills = (None,)

    def __init__(self, outputs: Mapping[str, Array]) -> None:
        self._outputs = {slot: np.asarray(array) for slot, array in outputs.items()}

    def run(self, legacy: LegacyCall, fill: int | None = None) -> dict[str, Array]:
        return self._outputs

    def describe(self) -> str:
        return self.name


def check_given(legacy: LegacyCall, outputs: object, override: Override | None) -> Result:
    rule = catalog.rule(legacy.op, legacy.inputs)
    if not isinstance(outputs, Mapping):
        raise InputError(f"outputs must be a dict by slot, such as {{{rule.outputs[0]!r}: array}}")
    rule.require_known_outputs(outputs)
    present = {slot: array for slot, array in legacy.inputs.items() if array is not None}
    case = Case("call", legacy._replace(inputs=present))
    return CaseCheck(case, Criteria(override=override)).on(_Given(outputs))

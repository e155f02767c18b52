"""Runs a serialized ProgramDesc, whole or of one op, on any Paddle release from 1.8 on."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from .paddle_ops import Paddle, summary
from .paddle_registry import core, fluid
from .serving import RefusedError

if TYPE_CHECKING:
    from .wire import Array


class PaddleWithPrograms(Paddle):
    _taps: dict[int, Any]

    def run_program(
        self, encoded: Array, inputs: dict[str, Any], holder: str, in_order: bool
    ) -> dict[int, Any]:
        """Keeps what the program fetches into `holder` for `take_tap`. Returns each one's LoD.

        `inputs` has an array and a LoD for each variable, and is emptied to save memory.
        """
        self._taps = {}
        if self.plug_in:
            self.plug_in.require_kernels(encoded.tobytes())
        scope = core.Scope()
        try:
            while inputs:
                name, (array, lod) = inputs.popitem()
                tensor = scope.var(name).get_tensor()
                tensor.set(array, self.place)
                tensor.set_lod(lod)
            self._execute(encoded.tobytes(), scope, in_order)
        except Exception as error:
            culprit = re.findall(r"\[operator < (\w+) > error\]", str(error))[:1]
            raise RefusedError(": ".join([*culprit, summary(error) or repr(error)])) from None
        fetched = scope.find_var(holder).get_fetch_list()._move_to_list()
        self._taps = {column: x for column, x in enumerate(fetched) if x._is_initialized()}
        return {column: tensor.lod() for column, tensor in self._taps.items()}

    def take_tap(self, column: int) -> Array:
        return np.array(self._taps.pop(column))

    def _execute(self, encoded: bytes, scope: Any, in_order: bool) -> None:
        executor = fluid.Executor(self.place)
        if in_order or (0, 0) < tuple(map(int, paddle.__version__.split(".")[:2])) < (2, 5):
            # Before 2.5, `run` objects to fetch ops that it did not add, and then does only this.
            executor._default_executor.run(core.ProgramDesc(encoded), scope, 0, True, True, [])
        else:
            executor.run(fluid.Program.parse_from_string(encoded), scope=scope)

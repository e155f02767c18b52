"""Runs a serialized ProgramDesc, whole or of one op, on any Paddle release from 1.8 on."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from .paddle_ops import Paddle, summary
from .paddle_registry import core, fluid
from .serving import RefusedError

if TYPE_CHECKING:
    from .wire import Array


class PaddleWithPrograms(Paddle):
    def run_program(
        self, encoded: Array, inputs: dict[str, Any], holder: str, folder: str
    ) -> dict[int, Any]:
        """Saves what the program fetches into `holder` as COLUMN.npy. Returns each one's LoD.

        `inputs` has an array and a LoD for each variable, and is emptied to save memory.
        """
        scope = core.Scope()
        try:
            while inputs:
                name, (array, lod) = inputs.popitem()
                tensor = scope.var(name).get_tensor()
                tensor.set(array, self.place)
                tensor.set_lod(lod)
            self._execute(encoded.tobytes(), scope)
        except Exception as error:
            culprit = re.findall(r"\[operator < (\w+) > error\]", str(error))[:1]
            raise RefusedError(": ".join([*culprit, summary(error) or repr(error)])) from None
        lods = {}
        fetched = scope.find_var(holder).get_fetch_list()._move_to_list()
        while fetched:
            tensor = fetched.pop()
            if tensor._is_initialized():
                np.save(Path(folder, f"{len(fetched)}.npy"), np.array(tensor))
                lods[len(fetched)] = tensor.lod()
        return lods

    def _execute(self, encoded: bytes, scope: Any) -> None:
        executor = fluid.Executor(self.place)
        if (0, 0) < tuple(map(int, paddle.__version__.split(".")[:2])) < (2, 5):
            # Its Python side objects to fetch ops that it did not add, and then does only this.
            executor._default_executor.run(core.ProgramDesc(encoded), scope, 0, True, True, [])
        else:
            executor.run(fluid.Program.parse_from_string(encoded), scope=scope)

"""Has Paddle run some ops of a PIR program, with given values in place of what comes before."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oprun.core.tensors import BFLOAT16
from oprun.devices.outside.paddle import PaddleDevice, as_paddle_keeps_it

from .graph import Op, Program, Variable
from .jobs import Tensor


class Cutter:
    """Only the ops of the program's first block can be cut out."""

    def __init__(self, program: Program) -> None:
        self._header = json.loads(program.encoded)["base_code"]
        self._definitions = {
            variable: stored
            for op in program.blocks[0].ops
            for variable, stored in zip(op.writes, _results(op), strict=True)
        }

    def run(
        self,
        device: PaddleDevice,
        ops: Sequence[Op],
        given: Mapping[Variable, Tensor],
        wanted: Sequence[Variable],
        calls: int = 1,
    ) -> Iterator[tuple[int, Tensor]]:
        """As `run_job`, with a column for each of `wanted`."""
        names = {variable: f"given.{place}" for place, variable in enumerate(given)}
        stored = [*map(self._parameter, names, names.values()), *(op.stored for op in ops)]
        block = {"#": "block_0", "args": [], "ops": stored}
        program = {"regions": [{"#": "region_0", "blocks": [block]}]}
        writers = [*([variable] for variable in given), *(op.writes for op in ops)]
        places = {v: (at, n) for at, written in enumerate(writers) for n, v in enumerate(written)}
        arguments = {
            "encoded": json.dumps({"base_code": self._header, "program": program}),
            "inputs": {names[v]: (as_paddle_keeps_it(x), lod) for v, (x, lod) in given.items()},
            "results": [places[variable] for variable in wanted],
        }
        child, timeout = device.child_for(pir=True), device.settings.timeout
        with child.lock:
            for column, lod in child.request("run_pir", arguments, timeout * calls).items():
                array = child.request("take_tap", {"column": int(column)}, timeout)
                array = array.view(BFLOAT16) if array.dtype == np.uint16 else array
                yield int(column), Tensor(array, lod)

    def _parameter(self, variable: Variable, name: str) -> dict[str, Any]:
        """Paddle takes its value from the scope. The numbers are flags that only training reads."""
        value = self._definitions[variable]
        return {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": value, "OA": [1, 1, 0], "QA": []}


def _results(op: Op) -> list[Any]:
    stored = op.stored.get("O", [])
    return stored if isinstance(stored, list) else [stored]

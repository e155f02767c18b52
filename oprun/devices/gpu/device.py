"""Runs and times the CUDA kernels on either side of the seam."""

import contextlib
import functools
import re
from collections.abc import Iterable, Mapping

import numpy as np

from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError
from oprun.core.kernel import Implementation
from oprun.core.tensors import Array
from oprun.cuda import Buffer, Card, Threshold
from oprun.cuda.seam import Backend, Rehearsal
from oprun.devices.base import Stopwatch, TunedDevice


class Gpu(TunedDevice):
    module = "gpu"
    on_card = True

    def __init__(
        self, name: str, backend: Backend, thresholds: Mapping[Threshold, int] | None = None
    ) -> None:
        self.name = name
        self.backend = backend
        self.thresholds = {} if thresholds is None else thresholds

    def describe(self) -> str:
        return f"CUDA kernels on {self.backend.description}"

    @property
    def identity(self) -> str:
        return f"gpu:{card_number(self.name)}"

    def compute(
        self, call: Call, implementation: Implementation, fill: int | None
    ) -> Mapping[str, Array]:
        card = Card(self.backend, self.thresholds, fill)
        outputs = _stage(card, call, implementation)
        card.run()
        return {name: card.download(buffer) for name, buffer in outputs.items()}

    def stopwatch(self, call: Call) -> Stopwatch:
        return self._time(self._staged(self.backend, call))

    def copy_stopwatch(self, nbytes: int) -> Stopwatch:
        card = Card(self.backend, poison=self.fills[-1])
        destination, source = (card.empty((nbytes // 2,), np.dtype(np.uint8)) for _ in range(2))
        card.copy(destination, source)
        return self._time(card)

    def _time(self, card: Card) -> Stopwatch:
        card.run()  # compiles
        return functools.partial(self.backend.time, card.run)

    def rehearse(self, call: Call) -> Rehearsal:
        """What the call would launch. Touches no card."""
        rehearsal = Rehearsal(self.backend.multiprocessors)
        self._staged(rehearsal, call).run()
        return rehearsal

    def _staged(self, backend: Backend, call: Call) -> Card:
        call.validated()
        card = Card(backend, self.thresholds)
        if any(meta.size for meta in call.outputs.values()):
            _stage(card, call, self.implementation(call))
        return card

    def warm_up(self, calls: Iterable[Call]) -> None:
        instances = set()
        # What goes wrong here goes wrong again in the call itself, and is reported there.
        for call in calls:
            with contextlib.suppress(InputError):
                instances |= {launch[0] for launch in self.rehearse(call).launches}
        with contextlib.suppress(KernelError):
            self.backend.prepare(instances)


def _stage(card: Card, call: Call, implementation: Implementation) -> dict[str, Buffer]:
    """Upload the inputs and queue the steps that will write the outputs."""
    inputs = {name: None if x is None else card.upload(x) for name, x in call.tensors.items()}
    outputs = {name: card.empty(meta.shape, meta.dtype) for name, meta in call.outputs.items()}
    absent = dict.fromkeys(call.kernel.outputs)
    call.invoke(implementation.function, card=card, **inputs, **absent | outputs)
    return outputs


def card_number(name: str) -> int:
    found = re.fullmatch(r"gpu(?::([0-9]{1,4}))?", name)
    if found is None:
        raise InputError(f"unknown device {name!r}; a card is named gpu, or gpu:0, gpu:1 and so on")
    return int(found[1] or 0)

"""Judges one answer of a whole model by another, and sums the verdicts up over the samples."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from oprun.checks.unmapped import judge_outputs
from oprun.compare.local_bounds import SHARE, Nudge
from oprun.core.tensors import Array
from oprun.core.tolerance import Override
from oprun.programs.graph import Variable
from oprun.programs.jobs import Tensor
from oprun.results import FAILED, Result, SampleTally

from .sides import Answer, Side, Tensors

OUTPUT_LENIENCY = 4.0
"""Rounding adds up from op to op."""
WHOLE = "fetch"
"""The `op` of a result of the whole model."""
BY_CHANCE = "it depends on a random op"


@dataclass
class Judge:
    """For one sample. The bounds are measured on the old side's executor."""

    old: Side
    new: Side
    inputs: Tensors
    override: Override | None
    by_chance: Collection[Variable]

    def __post_init__(self) -> None:
        self._nudged: dict[int, Answer] = {}

    def results(self, actual: Answer, expected: Answer) -> list[Result]:
        pairs = zip(actual, expected, strict=True)
        return [self._output(column, *pair) for column, pair in enumerate(pairs)]

    def agree(self, actual: Answer | None, expected: Answer | None) -> bool:
        if actual is None or expected is None:
            return False
        return all(result.status != "mismatch" for result in self.results(actual, expected))

    def _output(self, column: int, actual: Tensor | None, expected: Tensor | None) -> Result:
        draws = itertools.count()

        def rerun(nudge: Nudge) -> dict[str, Array]:
            # The nudges come in a fixed order, so one run serves every output.
            if (draw := next(draws)) not in self._nudged:
                given = {**self.old.weights, **self.inputs}.items()
                self._nudged[draw] = self.old.run(
                    {n: Tensor(nudge(x), lod) for n, (x, lod) in given}
                )
            return _named(self._nudged[draw][column])

        name, devices = self.old.output_names[column], (self.new.device, self.old.device)
        result = Result(WHOLE, name, devices[0].name, "skipped", devices[1].name)
        got, wanted = _named(actual), _named(expected)
        judge_outputs(result, got, wanted, self.override, rerun, OUTPUT_LENIENCY)
        is_random = self.old.outputs[column] in self.by_chance
        if expected is None and actual is not None:
            result.status, result.reason = "mismatch", "it is empty only on the old release"
        elif result.status == "mismatch" and is_random and not result.outputs[0].problem:
            result.status, result.reason, result.outputs = "skipped", BY_CHANCE, []
        elif result.status == "pass" and actual is not None and expected is not None:
            if not result.outputs[0].finite:
                result.status, result.reason = "error", "it holds no finite value on either release"
            elif list(map(list, actual.lod)) != list(map(list, expected.lod)):
                result.status, result.reason = "mismatch", "its sequence offsets (LoD) differ"
        return result


def _named(tensor: Tensor | None) -> dict[str, Array]:
    return {} if tensor is None else {"output": tensor.array}


class Worst:
    """One output over the samples."""

    def __init__(self) -> None:
        self.result: Result | None = None
        self.tally = SampleTally()
        self.first: Array | None = None
        """What the old side gave on the first sample."""
        self.moved = False
        """Whether it gave something else on another."""

    def add(self, sample: str, result: Result, pair: Sequence[Tensor | None]) -> None:
        actual, expected = (tensor and tensor.array for tensor in pair)
        tally = self.tally
        if not tally.count:
            self.first = expected
        elif expected is not None:
            self.moved |= self.first is None or expected.tobytes() != self.first.tobytes()
        tally.count += 1
        tally.failing += result.status in FAILED
        if actual is not None and expected is not None and _holds_scores(expected):
            # Classes lie along the last axis, but along the channels of an image.
            axis = 1 if expected.ndim > 3 else -1
            if expected.shape[axis] > 1:
                changed = actual.shape != expected.shape or (
                    (actual.argmax(axis) != expected.argmax(axis)).any()
                )
                tally.top_class_changes = (tally.top_class_changes or 0) + bool(changed)
        if self.result is None or _badness(result) > _badness(self.result):
            self.result, tally.worst = result, sample


def _holds_scores(array: Array) -> bool:
    return array.dtype.name in SHARE and array.dtype.kind != "c" and array.ndim > 0 < array.size


def _badness(result: Result) -> tuple[bool, bool, bool, bool, float]:
    """An output that is empty for some samples, as detections are, is judged by the others."""
    worst = [diff.worst_absolute.error for diff in result.outputs if diff.worst_absolute]
    is_misshapen = any(diff.problem for diff in result.outputs)
    failed, is_random = result.status in FAILED, result.reason == BY_CHANCE
    return failed, is_misshapen, is_random, result.status == "pass", max(worst, default=0)

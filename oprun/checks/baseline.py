"""Timings saved by an earlier `bench`, and today's held against them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from oprun.checks import speed_verdict
from oprun.checks.bench import VERDICT_BLOCKS
from oprun.core.errors import InputError
from oprun.core.tensors import Array
from oprun.results import FORMAT, Result

_MACHINE = ("host", "system", "processor", "cores", "threads", "cards")


class Baseline:
    """A baseline is a results file whose timings have enough samples for a verdict."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            document = json.loads(path.read_bytes())
            if document["format"] != FORMAT:
                raise InputError(f"{path} has format {document['format']!r}; upgrade oprun")
            self._environment = dict(document["environment"])
            self._saved = {
                (saved["case"], saved["device"]): _Saved(saved)
                for saved in document["results"]
                if saved["timing"]
            }
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError):
            self._saved = {}
        if not self._saved:
            raise InputError(
                f"{path} is not a baseline; make one with `oprun bench OP --save FILE`"
            )

    def warning(self, environment: dict[str, Any]) -> str | None:
        changes = [
            f"{key} was {self._environment.get(key)}, and is {environment.get(key)}"
            for key in _MACHINE
            if self._environment.get(key) != environment.get(key)
        ]
        if not changes:
            return None
        return f"Warning: {self.path} is from another machine or setup: {'; '.join(changes)}"

    def judge(self, result: Result, threshold: float) -> str | None:
        """Sets the result's status. Returns the gap, if only one side has a timing."""
        timing, saved = result.timing, self._saved.get((result.case, result.device))
        label = f"{result.op} {result.case} on {result.device}"
        if timing is None:
            return f"{label} ({result.reason})" if saved and result.status == "skipped" else None
        result.against = str(self.path)
        if saved is None or saved.bytes != timing.bytes or not saved.has_attrs(result.attrs):
            result.status, result.reason = "skipped", f"{self.path} has no timing of this call"
            return f"{label} ({result.reason})"
        times, over_copy = _by_block(timing.samples, timing.copy_samples)
        # The machine may be busier today. A copy shows that, but not every kernel slows as it does.
        timing.time_ratio = ratio = speed_verdict.unpaired(times, saved.times).or_else(
            speed_verdict.unpaired(over_copy, saved.over_copy)
        )
        result.status = ratio.verdict(threshold)
        return None


class _Saved:
    def __init__(self, result: dict[str, Any]) -> None:
        timing = result["timing"]
        self.bytes, self._attrs = timing["bytes"], dict(result["attrs"])
        self.times, self.over_copy = _by_block(timing["samples"], timing["copy_samples"])
        both = np.concatenate([self.times, self.over_copy])
        if (
            not VERDICT_BLOCKS <= len(self.times) <= 1000
            or not (np.isfinite(both) & (both > 0)).all()
        ):
            raise ValueError("not the samples of a baseline")

    def has_attrs(self, attrs: dict[str, Any]) -> bool:
        def spelled(values: dict[str, Any]) -> dict[str, str]:
            return {k: str(list(v) if isinstance(v, tuple) else v) for k, v in values.items()}

        return spelled(attrs) == spelled(self._attrs)


def _by_block(samples: list[list[float]], copy_samples: list[list[float]]) -> tuple[Array, Array]:
    """Each block's time, and that time over the copy's."""
    with np.errstate(all="ignore"):
        return np.median(samples, axis=1), np.median(np.divide(samples, copy_samples), axis=1)

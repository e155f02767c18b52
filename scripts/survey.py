"""Holds `ref@RELEASE` against the real releases in $OPRUN_PEERS, and shows where they part.

    python -m scripts.survey conv2d relu --release 1.8.5 --calls 300 --mutated 100

Paddle's answers are kept in oprun's cache folder, so a second run costs only the imitation.
"""

import argparse
import contextlib
import hashlib
import json
import marshal
import re
import sqlite3
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oprun import cases, catalog
from oprun.checks.calls import random_calls
from oprun.compare.causes.ties import is_tie_break
from oprun.compare.outputs import compare
from oprun.compare.trial import Trial, tolerances_under
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.core.tensors import Array, shape_text, widen
from oprun.devices import open_device
from oprun.devices.base import Device, Settings
from oprun.files.cache import cache_folder
from oprun.releases import table
from oprun.releases.imitation import Faults, NoResultError, foretell
from oprun.releases.rows import Effect
from oprun.sampling import Coverage, Draw
from scripts.measure_releases import python_of, span
from scripts.mutations import mutated_call

ROW_EXAMPLES = Path(__file__).parent.parent / "tests" / "ops" / "row_examples"
BUDGETS = (12, 40, 40, 200, 600)
UNFORESEEABLE = "unforeseeable"
TOLERATED = "runs a call that oprun refuses"


class Answer(NamedTuple):
    kind: str
    """computes, refuses, lacks or crashes."""
    outputs: dict[str, Array]
    reason: str = ""


def answer_of(device: Device, call: Call) -> Answer:
    try:
        return Answer("computes", device.run(call))
    except UnsupportedError as error:
        return Answer("lacks", {}, str(error))
    except InputError as error:
        return Answer("refuses", {}, str(error))
    except KernelError as error:
        return Answer("crashes", {}, str(error))


def _is_foreseeable(call: Call, release: str) -> bool:
    try:
        foretell(call, release)
    except NoResultError as failure:
        return failure.effect not in (Effect.STRAYS, Effect.UNMODELLED)
    except InputError:
        pass
    return True


def disagreement(call: Call, release: str, ask_paddle: Any) -> str | None:
    """How the imitation departs from what `ask_paddle(call)` answers, if it does."""
    model = answer_of(open_device(f"ref@{release}"), call)
    if model.kind == "lacks" and not _is_foreseeable(call, release):
        return UNFORESEEABLE
    real: Answer = ask_paddle(call)
    if {model.kind, real.kind} <= {"refuses", "lacks"} or model.kind == real.kind == "crashes":
        return None
    if model.kind == "refuses" and call.refusal is not None:
        return f"{TOLERATED}: {model.reason}" if real.kind == "computes" else None
    if model.kind != real.kind:
        return f"Paddle {real.kind}, the imitation {model.kind}: {real.reason or model.reason}"
    faults = Faults(release, table.departures(call, release))
    bounds = tolerances_under(call, faults, model.outputs)
    for slot, imitated in model.outputs.items():
        diff = compare(slot, real.outputs.get(slot), imitated, bounds[slot])
        if diff.problem:
            return f"Paddle's {slot} {diff.problem}"
        if not diff.matches:
            acted = faults.acted_on(call)
            if acted.refusal is None and is_tie_break(Trial(acted), None, real.outputs):
                return None
            worst = diff.worst_elements[0]
            return f"Paddle's {slot} has other values: {diff.differing} wrong, {worst}"
    return None


class RealRelease(contextlib.ExitStack):
    """Starts Paddle only for a call that it has not answered before."""

    def __init__(self, release: str) -> None:
        super().__init__()
        self._release, self._device = release, None
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._kept = sqlite3.connect(
            cache_folder() / f"survey-{release}.sqlite", 60, isolation_level=None
        )
        self._kept.executescript(
            "pragma journal_mode=wal; pragma synchronous=off;"
            "create table if not exists answers (call blob primary key, answer blob)"
        )

    def __call__(self, call: Call) -> Answer:
        produced = None if call.refusal else list(call.signature.to_legacy(call.outputs))
        described = [call.op, call.attrs, call.lod, produced, table.omitted(call, self._release)]
        key = json.dumps(described, default=str).encode() + marshal.dumps(_packed(call.inputs), 2)
        digest = hashlib.sha256(key).digest()
        if row := self._kept.execute(
            "select answer from answers where call=?", [digest]
        ).fetchone():
            kind, outputs, reason = marshal.loads(row[0])
            arrays = {s: np.frombuffer(b, dtype).reshape(shape) for s, dtype, shape, b in outputs}
            return Answer(kind, arrays, reason)
        if self._device is None:
            name = f"paddle@{python_of(self._release)}"
            self._device = self.enter_context(open_device(name, Settings(threads=1, timeout=15)))
        found = answer_of(self._device, call)
        packed = marshal.dumps((found.kind, _packed(found.outputs), found.reason))
        self._kept.execute("replace into answers values (?, ?)", [digest, packed])
        return found


def _packed(arrays: Any) -> list[tuple[Any, ...]]:
    return [(slot, x.dtype.name, x.shape, x.tobytes()) for slot, x in arrays.items()]


def generated(op: str, count: int, seed: int = 0) -> Iterator[Call]:
    coverage = Coverage()
    for number in range(count):
        draw = Draw(
            [seed, zlib.crc32(op.encode()), number], BUDGETS[number % len(BUDGETS)], coverage
        )
        yield from random_calls(op, draw)


def bundled(op: str) -> Iterator[Call]:
    """The op's cases, and the examples of its rows that no release has the right answer to."""
    for folder in (cases.bundled_folder() / op, ROW_EXAMPLES / op):
        for case in cases.find(folder) if folder.is_dir() else ():
            yield cases.load(case).call


def _shown(tensors: Any) -> str:
    def one(x: Array) -> str:
        values = f" {widen(x).ravel().tolist()}" if x.size <= 12 else ""
        return f"{shape_text(x.shape)} {x.dtype}{values}"

    return ", ".join(f"{slot}: {one(x)}" for slot, x in tensors.items())


def survey(ops: list[str], releases: list[str], count: int, mutated: int, seed: int) -> bool:
    """Prints the smallest call for each kind of disagreement. Returns whether there was none."""
    calls = {
        op: [
            *bundled(op),
            *generated(op, count, seed),
            *(mutated_call(op, seed * 10**6 + number) for number in range(mutated)),
        ]
        for op in ops
    }
    found: dict[tuple[str, str], list[tuple[int, str, Call, str, str]]] = defaultdict(list)
    counts: dict[str, Counter[str]] = {op: Counter() for op in ops}
    for release in releases:
        with RealRelease(release) as paddle:
            for op in ops:
                for call in calls[op]:
                    problem = disagreement(call, release, paddle)
                    if problem is None or problem == UNFORESEEABLE:
                        counts[op][problem or paddle(call).kind] += 1
                        continue
                    kind = re.sub(r"[-\d.,x\[\] ]*\d[-\d.,x\[\] ]*| wrong.*", " ", problem)[:110]
                    size = sum(x.size for x in call.inputs.values()) or 100
                    gave = _shown(paddle(call).outputs)
                    found[op, kind].append((size, release, call, problem, gave))
    for (op, _), met in sorted(found.items(), key=lambda item: (TOLERATED in item[0][1], item[0])):
        _, release, call, problem, gave = min(met, key=lambda each: each[0])
        print(f"{op}, {len(met)} on {span(each[1] for each in met)}. On {release}: {problem[:330]}")
        print(f"    {dict(call.attrs)} {_shown(call.inputs)} {dict(call.lod) or ''} -> {gave}")
    for op in ops:
        print(f"{op} agreed: {dict(counts[op])}")
    return all(TOLERATED in kind for _, kind in found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="default: every forward op")
    parser.add_argument("--release", action="append", choices=RELEASES)
    parser.add_argument("--calls", type=int, default=300, help="generated calls of each op")
    parser.add_argument("--mutated", type=int, default=0, help="calls with one thing changed")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    every = [op for op in catalog.rules() if catalog.forward_op(op) == op]
    arguments = asked.release or list(RELEASES), asked.calls, asked.mutated, asked.seed
    sys.exit(not survey(asked.ops or every, *arguments))

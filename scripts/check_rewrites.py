"""Holds each row's rewrite, on a later release, against the old op on an earlier one.

    python -m scripts.check_rewrites P1 pad2d --calls 200 --real 3.3.1

Name rows, or ops that have a substitute. With `--real`, the new ops run on that install.
"""

import argparse
import contextlib
import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from oprun import catalog
from oprun.compare.trial import Trial
from oprun.core import known
from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.errors import InputError, KernelError
from oprun.core.slots import slot_of
from oprun.core.tensors import OPEN, Array, Meta, UnknownError, widen
from oprun.devices import open_device
from oprun.devices.base import Device
from oprun.devices.outside.paddle import PaddleDevice
from oprun.releases import table
from oprun.releases.rewriting import NoRewriteError, Rewritten, is_lacking, rewritten, substitutes
from oprun.releases.rows import Applies, Effect, Row, Trigger, has_empty_input
from oprun.releases.targets import release
from scripts import survey
from scripts.measure_releases import python_of

HELD, DECLINED = "held", "declined"
_BOUNDS = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 2e-5, "float64": 1e-6}
_ROUNDINGS = (Trigger.ROUNDING, Trigger.ONEDNN, Trigger.GPU, Trigger.TORCH)
_NO_RESULT = (Effect.REFUSES, Effect.CRASHES, Effect.STRAYS, Effect.LACKS, Effect.OMITS)
_CUBE = np.arange(60, dtype="f4").reshape(3, 4, 5)
_RANGE = {"axes": [2], "starts": [1], "ends": [4], "infer_flags": [-1]}
_EXAMPLES: tuple[tuple[str, dict[str, Any], dict[str, Any]], ...] = (
    ("slice", {"Input": _CUBE}, _RANGE | {"axes": [-1], "infer_flags": [1]}),
    (
        "strided_slice",
        {"Input": _CUBE, "StartsTensor": np.int32([0]), "StartsTensorList": [np.int32([2])]},
        _RANGE | {"strides": [1]},
    ),
    (
        "strided_slice",
        {"Input": _CUBE, "EndsTensor": np.int32([0])},
        _RANGE | {"starts": [4], "strides": [-2]},
    ),
    (
        "pool2d",
        {"X": _CUBE[None]},
        {"pooling_type": "avg", "ksize": [1, 1], "strides": [2, 2], "ceil_mode": True}
        | {"exclusive": False},
    ),
    ("expand_as_v2", {"X": _CUBE[:1], "Y": _CUBE}, {"target_shape": [2, 4, 5]}),
    (
        "bilinear_interp",
        {"X": _CUBE[None], "OutSize": np.int32([9, 9])},
        {"scale": 1.0, "align_corners": False},
    ),
)
"""For rows whose bundled cases the old release does not run."""


def names() -> list[str]:
    """All that there is to check."""
    return [
        *(row.id for row in table.rows().values() if row.rewrite and row.kernels),
        *substitutes(),
    ]


def run(found: Rewritten, call: Call, device: Device) -> dict[str, Array]:
    """The rewrite's outputs by legacy name, op by op."""
    values = {value: call.inputs[name] for name, value in found.inputs.items()}
    lods = {found.inputs[name]: lod for name, lod in call.lod.items()}
    for node in found.nodes:
        inputs = {name: values[x] for name, x in node.inputs.items()}
        lod = {name: lods[x] for name, x in node.inputs.items() if x in lods}
        outputs = device.run(node.call.replace(inputs=inputs, lod=lod))
        values |= {x: outputs[name] for name, x in node.outputs.items() if name in outputs}
    return call.signature.to_legacy({n: values[x] for n, x in found.outputs.items() if x in values})


def outlines(call: Call, rng: np.random.Generator) -> Iterator[Call]:
    """As a saved model has it: with its sizes, and with about half of them open."""
    for share in (0, 0.5):
        inputs = {}
        for name, x in call.inputs.items():
            own = call.signature.kernel_names.get(slot_of(name))
            if own not in call.kernel.inputs or own in call.kernel.sizes:
                inputs[name] = Meta.of(x) if rng.random() < share else known.as_meta(x)
            else:
                sizes = (OPEN if rng.random() < share else n for n in x.shape)
                inputs[name] = Meta(tuple(sizes), x.dtype)
        yield call.replace(inputs=inputs, lod={})


def _differing(call: Call, old: str, new: str) -> list[Row]:
    return [
        row
        for row in table.rows_of(call.kernel.name)
        if row.applies(call) is not Applies.NO
        and (before := row.behaviour(call, old)) != row.behaviour(call, new)
        and not (before and before.effect in _NO_RESULT)
        and not (call.op in substitutes() and is_lacking(call, new) and not row.rewrite)
    ]


def _moves(name: str, call: Call, targets: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The widest move for each pair of behaviours."""
    row, seen = table.rows().get(name), set()
    for old, new in itertools.product(call.signature.declared, targets[::-1]):
        if old < new and (row is None or row in _differing(call, old, new)):
            kind = (row.behaviour(call, old), row.behaviour(call, new)) if row else old
            if kind not in seen:
                seen.add(kind)
                yield old, new


def difference(actual: Array | None, wanted: Array) -> str | None:
    if actual is None or (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
        return f"is {actual if actual is None else Meta.of(actual)}, not {Meta.of(wanted)}"
    bound = _BOUNDS.get(wanted.dtype.name, 1e-5 * (wanted.dtype.kind == "c"))
    got, right = widen(actual), widen(wanted)
    with np.errstate(all="ignore"):
        typical = (
            np.median(np.abs(right[np.isfinite(right)]))
            if bound and np.isfinite(right).any()
            else 0
        )
        close = np.isclose(got, right, bound, bound * typical, True) if bound else got == right
    return None if close.all() else f"holds {got[~close][:3]}, not {right[~close][:3]}"


def _calls(op: str, count: int) -> Iterator[Call]:
    """A bundled case may have a dtype that the first release lacks."""
    yield from (catalog.bind(*example) for example in _EXAMPLES if example[0] == op)
    for call in survey.bundled(op):
        yield call
        first, declared = next(iter(call.inputs), ""), next(iter(call.signature.declared.values()))
        if first and not call.refusal and call.dtype.name not in declared.dtypes:
            inputs = {n: x.real.astype("f4") if x is call.x else x for n, x in call.inputs.items()}
            yield call.replace(inputs=inputs)
    yield from survey.generated(op, count)


def outcomes(name: str, count: int, real: Device | None = None) -> Iterator[tuple[str, Any]]:
    """`HELD`, `DECLINED` and why, or what went wrong, each with its call."""
    row, rng = table.rows().get(name), np.random.default_rng(0)
    kernels = [catalog.kernels()[kernel] for kernel in row.kernels] if row else []
    ops = [op for k in kernels for op in catalog.ops_of(k) if catalog.forward_op(op) == op]
    targets = (str(real.paddle_release),) if real else RELEASES
    for op in ops if row else [name]:
        for call in _calls(op, count):
            for old, new in _moves(name, call, targets) if call.op == op else ():
                try:
                    wanted = open_device(f"ref@{old}").run(call)
                except (InputError, KernelError):
                    continue
                for outline in outlines(call, rng):
                    device = real or open_device(f"ref@{new}")
                    if outcome := _outcome(name, call, outline, wanted, old, device):
                        yield outcome, (old, new, outline, call)


def _outcome(
    name: str, call: Call, outline: Call, wanted: dict[str, Array], old: str, device: Device
) -> str | None:
    new = str(device.paddle_release)
    try:
        rows = [
            row
            for row in _differing(outline, old, new)
            if row.id == name or (row.rewrite and row.trigger in (Trigger.ALWAYS, Trigger.VALUES))
        ]
    except UnknownError:
        return None
    before, after = (table.departures(call, each) for each in (old, new))
    met = _differing(call, old, new)
    met += [table.rows()[row] for row in before if before[row] != after.get(row)]
    met = [row for row in met if not (row.id in before and before[row.id].effect in _NO_RESULT)]
    is_empty = name in substitutes() and has_empty_input(call)
    if is_empty or any(row not in rows and row.trigger not in _ROUNDINGS for row in met):
        return None
    read = {call.signature.kernel_names[slot_of(slot)] for slot in wanted}
    try:
        found = rewritten(
            outline, rows, release(old), release(new), wanted=read, lacks=lambda c: c.op == name
        )
        outputs = run(found, call, device)
    except NoRewriteError as error:
        return f"{DECLINED}: {error}"
    except (InputError, KernelError) as error:
        return (
            f"{DECLINED}: it raises on an empty tensor"
            if has_empty_input(call)
            else f"fails: {error}"
        )
    if isinstance(device, PaddleDevice) and call.refusal is None:
        # Paddle sums in the tensor's dtype, and the imitation does not: the op's own bound holds.
        trial = Trial(call)
        wanted = {n: x for n, x in wanted.items() if not trial.agree({n: outputs.get(n)}, wanted)}
    problems = (f"{n} {d}" for n, x in wanted.items() if (d := difference(outputs.get(n), x)))
    return next(problems, HELD)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names())
    parser.add_argument("--calls", type=int, default=60)
    parser.add_argument("--real", choices=RELEASES)
    options, failures = parser.parse_args(), 0
    with contextlib.ExitStack() as stack:
        real = options.real and stack.enter_context(
            open_device(f"paddle@{python_of(options.real)}")
        )
        for name in options.names:
            counts: Counter[str] = Counter()
            for outcome, (old, new, outline, _) in outcomes(name, options.calls, real):
                is_wrong = not outcome.startswith((HELD, DECLINED))
                counts["WRONG" if is_wrong else outcome[:110]] += 1
                if is_wrong and counts["WRONG"] <= 3:
                    print(f"  {name} {old} to {new}: {outcome}")
                    print(f"    {outline.op} {outline.inputs} {outline.attrs}")
            failures += counts["WRONG"] + (not counts[HELD])
            print(name, dict(counts))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

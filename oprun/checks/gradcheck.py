"""Gradient kernels against central differences of the kernels that they differentiate."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks.calls import random_calls
from oprun.checks.context import Context
from oprun.checks.gaps import idle_devices
from oprun.checks.judgement import set_error
from oprun.compare.backward import backward
from oprun.compare.outputs import compare
from oprun.compare.trial import run_isolated
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, MisbehaviourError, UnsupportedError
from oprun.core.tensors import Array, Meta, shape_text
from oprun.core.tolerance import Tolerance
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.results import OutputDiff, Result, Run
from oprun.sampling import Coverage, Draw
from oprun.sampling.values import smooth

FLOAT64 = np.dtype(np.float64)
STEP = 1e-6
RELATIVE_ERROR = 1e-6
"""Allowed on each slope. Differences at `STEP` are good to about 1e-9."""
ROUNDINGS = 32
"""Of each output that moves, which the division by `STEP` magnifies."""
KINK = 1e-4
"""Where the slopes on the two sides differ by this share, there is no derivative to check."""
BUDGETS = (12, 32, 32, 32, 3000)
MOST_ELEMENTS = 64
"""A larger input is moved along a few random directions instead of one element at a time."""
DIRECTIONS = 6


def _has_gradient(op: str) -> bool:
    forward = catalog.signature(catalog.forward_op(op))
    return catalog.gradient(forward) is not None and FLOAT64 in forward.kernel.dtypes


def generated_cases(op: str, seed: int, count: int) -> Iterator[list[Case]]:
    """For each of `count` forward calls, the calls to differentiate so as to check `op`.

    A forward op stands for its gradient and its double grad.
    """
    forward = catalog.forward_op(op)
    chain = [catalog.signature(name).kernel for name in catalog.with_gradients(forward)]
    first = max(chain.index(catalog.signature(op).kernel) - 1, 0)
    coverage = Coverage()
    for number, budget in zip(range(1, count + 1), itertools.cycle(BUDGETS)):
        draw = Draw([seed, zlib.crc32(forward.encode()), number], budget, coverage, smooth=True)
        calls = list(random_calls(forward, draw, FLOAT64))
        yield [Case(f"seed{seed}-{number}", call) for call in calls[first:-1]]


def gradcheck(
    context: Context, ops: Sequence[str], device_names: Sequence[str], seed: int, count: int
) -> Run:
    run, devices, points = context.run, context.open_all(device_names), Points()
    without = [op for op in ops if not _has_gradient(op)]
    if len(ops) == 1 and without:
        run.unchecked.append(f"{ops[0]} (oprun has no float64 gradient of it)")
    elif without:
        run.notes.append(f"{len(without):,} ops were not checked: oprun has no gradient of them.")
    for name in [op for op in ops if op not in without] if devices else ():
        for number, found in enumerate(
            context.track(generated_cases(name, seed, count), name, count), 1
        ):
            arguments = ("gradcheck", name, "--seed", str(seed), "--cases", str(number))
            for check in (GradCheck(case, points) for case in found):
                for device in devices:
                    result = check.on(device)
                    result.rerun = context.rerun(*arguments, device=device.name)
                    run.results.append(result)
    run.totals |= {"points_checked": points.checked, "points_skipped": points.skipped}
    run.unchecked += idle_devices(run.results, device_names)
    return run


class _Slopes(NamedTuple):
    """Of the outputs weighted by the upstream gradient, along one direction."""

    central: float
    bend: float
    """How far the slopes on the two sides differ."""
    noise: float


@dataclass
class Points:
    checked: int = 0
    skipped: int = 0


class GradCheck:
    """Checks the gradient of one float64 call. `points` adds up over all devices."""

    def __init__(self, case: Case, points: Points) -> None:
        self._case, self._points = case, points
        self._seed = zlib.crc32(case.name.encode())
        call = case.call.validated()
        signature = call.signature
        self._output = signature.legacy_names[call.kernel.outputs[0]]
        shape = call.outputs[call.kernel.outputs[0]].shape
        self._upstream = self._random(shape, 0)
        gradient = catalog.gradient(signature)
        assert gradient is not None
        self._grad_op = gradient.op
        grad_outputs = gradient.kernel.outputs
        if call.kernel.gradient_of is None:
            varied = [name.removesuffix("_grad") for name in grad_outputs]
        else:
            varied = [name for name in call.kernel.inputs if name.endswith("_grad")]
        self._varied = {
            gradient.legacy_names[output]: signature.legacy_names[name]
            for output, name in zip(grad_outputs, varied, strict=True)
        }
        """For each output of the gradient, the input that it is the gradient for."""
        self._attrs = call.shown_attrs
        # A window with no cell in it has no value, and so no slope.
        self._defined = np.isfinite(self._value(Reference(), {}))

    def on(self, device: Device) -> Result:
        result = Result(self._grad_op, self._case.name, device.name, "pass", attrs=self._attrs)
        try:
            self._check(device, result)
        except (InputError, KernelError) as error:
            set_error(result, error)
        return result

    def _check(self, device: Device, result: Result) -> None:
        forward = device
        try:
            self._value(device, {})
        except UnsupportedError:
            forward = Reference()  # somebody may port the gradient alone
        result.against = f"finite differences on {forward.name}"
        gradients = self._gradients(device, forward)
        for slot, varied in self._varied.items():
            diff, skipped = self._check_output(forward, slot, gradients.get(slot), varied)
            result.outputs.append(diff)
            self._points.checked += diff.compared - skipped
            self._points.skipped += skipped
            diff.finite -= skipped
            x = self._case.call.inputs[varied]
            result.notes.append(f"{varied}: {shape_text(x.shape)}")
            if x.size > MOST_ELEMENTS:
                result.notes.append(f"{slot} was compared along {DIRECTIONS} random directions.")
            if skipped:
                result.notes.append(f"{slot}: {skipped} points lie at a tie or limit; skipped.")
        if not all(diff.matches for diff in result.outputs):
            result.status = "mismatch"
        elif not any(diff.finite for diff in result.outputs):
            raise UnsupportedError("the call has no point at which to take a difference")

    def _gradients(self, device: Device, forward: Device) -> dict[str, Array]:
        grad_call = backward(
            self._case.call, lambda *_: self._upstream, lambda call: self._outputs(forward, call)
        )
        assert grad_call is not None
        return run_isolated(device, grad_call, device.fills[0])

    def _check_output(
        self, forward: Device, slot: str, gradient: Array | None, varied: str
    ) -> tuple[OutputDiff, int]:
        """The comparison, and how many of its points were passed over."""
        x = self._case.call.inputs[varied]
        if gradient is None or (gradient.shape, gradient.dtype) != (x.shape, x.dtype):
            return compare(slot, gradient, x), 0
        fixed = np.zeros(x.shape, bool)
        if not np.isfinite(gradient).all():
            # The double grad of a window with no cell in it is NaN by definition.
            fixed = ~np.isfinite(self._gradients(Reference(), Reference())[slot])
            gradient = np.where(fixed, 0, gradient)
        if x.size <= MOST_ELEMENTS:
            directions = np.diag(~fixed.ravel()).reshape(x.size, *x.shape)
            claimed = gradient.flatten()
        else:
            directions = self._random((DIRECTIONS, *x.shape), 1) * ~fixed
            with np.errstate(all="ignore"):
                claimed = directions.reshape(DIRECTIONS, -1) @ gradient.ravel()
        here = self._value(forward, {})
        slopes = [self._slopes(forward, here, varied, direction) for direction in directions]
        found, _, noise = np.reshape(slopes, (-1, 3)).T
        if not np.isfinite(found).all():
            raise MisbehaviourError(f"{self._case.call.op} gave NaN or infinity for plain values")
        allowed = RELATIVE_ERROR * (np.abs(found) + 1e-3 * np.abs(found).max(initial=0)) + noise

        skipped = 0
        for at in np.flatnonzero(~(np.abs(claimed - found) <= allowed)):
            # `ref` says where the kinks are, or a noisy kernel could talk its way out of a check.
            truth = self._slopes(Reference(), self._value(Reference(), {}), varied, directions[at])
            if truth.bend > KINK * abs(truth.central) + 4 * truth.noise:
                found[at] = claimed[at] = 0
                skipped += 1
            else:
                allowed[at] += truth.bend / 2
        shape = x.shape if x.size <= MOST_ELEMENTS else (DIRECTIONS,)
        tolerance = Tolerance(allowed.reshape(shape))
        diff = compare(slot, claimed.reshape(shape), found.reshape(shape), tolerance)
        diff.tolerance = f"{RELATIVE_ERROR:g} of the slope"
        return diff, skipped

    def _slopes(self, forward: Device, here: Array, varied: str, direction: Array) -> _Slopes:
        x = self._case.call.inputs[varied]
        ahead, behind = (
            self._value(forward, {varied: np.asarray(x + step * direction)})[self._defined]
            for step in (STEP, -STEP)
        )
        here, weights = here[self._defined], self._upstream[self._defined]
        with np.errstate(all="ignore"):
            rise, fall = weights @ (ahead - here) / STEP, weights @ (here - behind) / STEP
            moved = (weights * here)[ahead != behind]
            noise = ROUNDINGS * np.finfo(FLOAT64).eps * np.abs(moved).sum() / STEP
        return _Slopes((rise + fall) / 2, abs(rise - fall), noise)

    def _value(self, device: Device, inputs: Mapping[str, Array]) -> Array:
        call = self._case.call
        return self._outputs(device, call.replace(inputs={**call.inputs, **inputs}))[self._output]

    def _outputs(self, device: Device, call: Call) -> dict[str, Array]:
        """What the gradient may read, which has to have the shapes and dtypes of the spec."""
        outputs, undefined = run_isolated(device, call, None), device.undefined_outputs(call)
        defined = {}
        for slot, meta in call.signature.to_legacy(call.outputs).items():
            if slot in undefined:
                continue
            array = outputs.get(slot)
            if array is None or Meta.of(array) != meta:
                problem = compare(slot, array, np.empty(meta.shape, meta.dtype)).problem
                raise MisbehaviourError(f"in {call.op}, {slot} {problem}")
            defined[slot] = array
        return defined

    def _random(self, shape: tuple[int, ...], stream: int) -> Array:
        rng = np.random.default_rng([self._seed, stream])
        return smooth(rng, int(np.prod(shape))).reshape(shape)

"""Gradients against central differences of the kernels that they differentiate."""

import functools
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from oprun import catalog
from oprun.cases import Case
from oprun.checks import backward_pass, differences
from oprun.checks.calls import random_calls
from oprun.checks.context import Context
from oprun.checks.differences import FLOAT64, RELATIVE_ERROR, Differences
from oprun.checks.gaps import idle_devices
from oprun.checks.judgement import Judgement, set_error
from oprun.checks.verify import CaseCheck
from oprun.compare.backward import backward
from oprun.compare.outputs import compare
from oprun.compare.trial import run_isolated, tolerances
from oprun.core.call import Call
from oprun.core.errors import InputError, KernelError, MisbehaviourError, UnsupportedError
from oprun.core.slots import flatten, gradient_name
from oprun.core.tensors import FLOAT32, FLOATS, HALVES, OPEN, Array, DType, Meta, shape_text, widen
from oprun.core.tolerance import Tolerance
from oprun.devices.base import Device
from oprun.devices.ref import Reference
from oprun.results import OutputDiff, Result, Run
from oprun.sampling import Coverage, Draw
from oprun.sampling.values import smooth

DTYPES = (FLOAT64, FLOAT32)
BUDGETS = (12, 32, 32, 32, 3000)
MOST_ELEMENTS = 64
"""A larger input is moved along a few random directions instead of one element at a time."""
DIRECTIONS = 6
_INFERENCE = "is_test"


def generated_cases(op: str, seed: int, count: int, dtype: DType = FLOAT64) -> Iterator[list[Case]]:
    """For each of `count` forward calls, the calls to differentiate so as to check `op`.

    A forward op stands for its gradient and its double grad.
    """
    forward = catalog.forward_op(op)
    chain = [catalog.signature(name).kernel for name in catalog.with_gradients(forward)]
    first = max(chain.index(catalog.signature(op).kernel) - 1, 0)
    coverage, suffix = Coverage(), f"-{dtype}" * (dtype != FLOAT64)
    for number, budget in zip(range(1, count + 1), itertools.cycle(BUDGETS)):
        draw = Draw([seed, zlib.crc32(forward.encode()), number], budget, coverage, smooth=True)
        calls = list(random_calls(forward, draw, dtype))
        if len(chain) > 1:
            chosen = calls[first:-1]
        else:
            chosen = [_as_in_training(call) for call in calls if _varied_inputs(call)]
        yield [Case(f"seed{seed}-{number}{suffix}", call) for call in chosen]


def _as_in_training(call: Call) -> Call:
    """As far as it stays valid: with one float dtype, and keeping what a gradient reads."""
    if call.dtype in DTYPES:
        alike = {name: call.inputs[name].astype(call.dtype) for name in _varied_inputs(call)}
        unmixed = call.replace(inputs={**call.inputs, **alike})
        call = call if unmixed.refusal else unmixed
    if call.attrs.get(_INFERENCE):
        training = call.replace(attrs={**call.attrs, _INFERENCE: False})
        call = call if training.refusal else training
    return call


def _varied_inputs(call: Call) -> list[str]:
    """Of a forward call: the floats that its first output may depend on smoothly."""
    first = next(iter(call.outputs.values()))
    if not call.has_work or first.dtype not in FLOATS or OPEN in first.shape:
        return []
    tensors = {name: x for name, x in call.tensors.items() if name not in call.kernel.sizes}
    floats = {name: x for name, x in flatten(tensors).items() if x.dtype in FLOATS}
    return list(call.signature.to_legacy(floats))


def _may_have_gradient(device: Device, op: str) -> bool:
    forward = catalog.signature(catalog.forward_op(op))
    return catalog.gradient(forward) is not None or backward_pass.is_offered(device, forward)


def gradcheck(
    context: Context,
    ops: Sequence[str],
    device_names: Sequence[str],
    seed: int,
    count: int,
    dtypes: Sequence[DType] = (),
) -> Run:
    """With no `dtypes`, in those of `DTYPES` that a device has."""
    run, devices, points = context.run, context.open_all(device_names), Points()
    able = {op: [device for device in devices if _may_have_gradient(device, op)] for op in ops}
    for device in devices:
        without = [op for op in ops if device not in able[op]]
        if without and len(ops) == 1:
            run.unchecked.append(f"{ops[0]} on {device.name} (it has no gradient of that op)")
        elif without:
            run.notes.append(f"{device.name} has no gradient of {len(without):,} ops that ref has.")
    for dtype in dict.fromkeys(dtypes or DTYPES):
        results: list[Result] = []
        for op in (op for op in ops if able[op] and dtype in catalog.signature(op).kernel.dtypes):
            series = context.track(generated_cases(op, seed, count, dtype), op, count)
            for number, found in enumerate(series, 1):
                arguments = ["gradcheck", op, "--seed", str(seed), "--cases", str(number)]
                arguments += ["--dtype", dtype.name]
                for check in (GradCheck(case, points, run.accepted) for case in found):
                    for device in able[op]:
                        results.append(result := check.on(device))
                        result.rerun = context.rerun(*arguments, device=device.name)
                        run.results.append(result)
        if dtypes:
            run.unchecked += [f"{dtype}: {gap}" for gap in idle_devices(results, device_names)]
        if dtypes and not results and any(able.values()):
            run.unchecked.append(f"{dtype} (there is no such call that has a gradient)")
    if not dtypes:
        run.unchecked += idle_devices(run.results, device_names)
    if devices and not (run.results or run.unchecked):
        run.unchecked.append(f"{ops[0]} (it has no float output that depends on a float input)")
    run.totals |= {"points_checked": points.checked, "points_skipped": points.skipped}
    return run


@dataclass
class Points:
    checked: int = 0
    skipped: int = 0


class GradCheck:
    """Checks the gradient of one call. `points` adds up over all devices.

    A float64 gradient kernel must be the slope of the device's own forward kernel. No narrower
    forward kernel is exact enough for a difference, so the others are held against that of `ref`.
    """

    def __init__(self, case: Case, points: Points, accept: frozenset[str] = frozenset()) -> None:
        self._case, self._points, self._accept = case, points, accept
        self._seed = zlib.crc32(case.name.encode())
        self._call = call = case.call.validated()
        signature = call.signature
        self._outputs = differences.first_output(call)
        metas = signature.to_legacy(call.outputs)
        self._upstream = {
            name: self._random(metas[name].shape, 2 * place).astype(metas[name].dtype)
            for place, name in enumerate(self._outputs)
        }
        self._spec = gradient = catalog.gradient(signature)
        self._varied: dict[str, str]
        """For each output of the gradient, the input that it is the gradient for."""
        if gradient is None:
            self._varied = {gradient_name(name): name for name in _varied_inputs(call)}
            return
        grad_outputs = gradient.kernel.outputs
        if call.kernel.gradient_of is None:
            varied = [name.removesuffix("_grad") for name in grad_outputs]
        else:
            varied = [name for name in call.kernel.inputs if name.endswith("_grad")]
        self._varied = {
            gradient.legacy_names[output]: signature.legacy_names[name]
            for output, name in zip(grad_outputs, varied, strict=True)
        }

    def on(self, device: Device) -> Result:
        op = self._spec.op if self._spec else f"{self._call.op}_grad"
        result = Result(op, self._case.name, device.name, "pass", attrs=self._call.shown_attrs)
        try:
            self._check(device, result)
        except (InputError, KernelError) as error:
            set_error(result, error)
        if result.status not in ("pass", "skipped") and result.cause is None:
            self._explain(device, result)
        return result

    def _explain(self, device: Device, result: Result) -> None:
        if self._spec is not None:
            calls = (self._grad_call(Reference()), self._call)
            found = (CaseCheck(replace(self._case, call=call)).on(device).causes for call in calls)
            causes = next(filter(None, found), [])
            judgement = Judgement(result, self._accept, explain=True)
            judgement.fail(result.status, result.reason, lambda: causes)
            judgement.close()
        elif device.paddle_release and (cause := CaseCheck(self._case).on(device).cause):
            result.status, result.outputs = "skipped", []
            result.reason = f"its forward op is not that of ref on this call ({cause})"

    def _check(self, device: Device, result: Result) -> None:
        forward = device if self._spec is not None else Reference()
        try:
            self._run(forward, {})
        except UnsupportedError:
            forward = Reference()  # somebody may port the gradient alone
        is_own = self._call.dtype == FLOAT64 and not isinstance(forward, Reference)
        result.against = f"finite differences on {forward.name if is_own else 'ref'}"
        gradients = self._gradients(device, forward)
        slopes = self._true_slopes
        if is_own:
            slopes = self._differences(
                lambda moved: differences.joined(self._run(forward, moved), self._outputs)
            )
        for slot, varied in self._varied.items():
            if self._spec is None and slot not in gradients:
                result.notes.append(f"{varied} was not checked: {device.name} gives it no gradient")
                continue
            diff, skipped = self._check_output(slopes, slot, gradients.get(slot), varied)
            result.outputs.append(diff)
            self._points.checked += diff.compared - skipped
            self._points.skipped += skipped
            diff.finite -= skipped
            x = self._call.inputs[varied]
            result.notes.append(f"{varied}: {shape_text(x.shape)}")
            if x.size > MOST_ELEMENTS:
                result.notes.append(f"{slot} was compared along {DIRECTIONS} random directions.")
            if skipped:
                result.notes.append(f"{slot}: {skipped} points lie at a tie or limit; skipped.")
        if not all(diff.matches for diff in result.outputs):
            result.status = "mismatch"
        elif not any(diff.finite for diff in result.outputs):
            raise UnsupportedError("the call has no point at which to take a difference")

    @functools.cached_property
    def _true_slopes(self) -> Differences:
        return self._differences(differences.of_reference(self._call))

    def _differences(self, function: differences.Function) -> Differences:
        # A window with no cell in it has no value, and so no slope.
        defined = np.isfinite(differences.of_reference(self._call)({}))
        upstream = differences.joined(self._upstream, self._outputs)
        return Differences(self._call, function, upstream, defined)

    def _grad_call(self, forward: Device) -> Call:
        upstream = self._upstream[self._outputs[0]]
        grad_call = backward(self._call, lambda *_: upstream, lambda _: self._run(forward, {}))
        assert grad_call is not None
        return grad_call

    def _gradients(self, device: Device, forward: Device) -> dict[str, Array]:
        if self._spec is None:
            varied = self._varied.values()
            try:
                return backward_pass.gradients(device, self._call, self._upstream, varied)
            except UnsupportedError:
                raise
            except InputError as error:
                if self._call.attrs.get(_INFERENCE):
                    raise UnsupportedError(f"no gradient with {_INFERENCE}: {error}") from None
                raise
        return run_isolated(device, self._grad_call(forward), device.fills[0])

    def _check_output(
        self, slopes: Differences, slot: str, gradient: Array | None, varied: str
    ) -> tuple[OutputDiff, int]:
        """The comparison, and how many of its points were passed over."""
        x = self._call.inputs[varied]
        if self._spec is None and gradient is not None and {gradient.shape, x.shape} == {(), (1,)}:
            gradient = gradient.reshape(x.shape)  # Paddle's ops take either for the other
        if gradient is None or (gradient.shape, gradient.dtype) != (x.shape, x.dtype):
            return compare(slot, gradient, x), 0
        gradient, fixed = widen(gradient), np.zeros(x.shape, bool)
        if self._spec is not None and not np.isfinite(gradient).all():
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
        along = [slopes.along(varied, direction) for direction in directions]
        found, _, noise, terms = np.reshape(along, (-1, 4)).T
        if slopes is not self._true_slopes and not np.isfinite(found).all():
            raise MisbehaviourError(f"{self._call.op} gave NaN or infinity for plain values")
        finite = np.isfinite(found)
        allowed = RELATIVE_ERROR * (np.abs(found) + 1e-3 * np.abs(found[finite]).max(initial=0))
        allowed += noise + self._rounding(slot, directions, np.where(finite, terms, 0))

        skipped = 0
        for at in np.flatnonzero(~(finite & (np.abs(claimed - found) <= allowed))):
            # `ref` says where the kinks are, or a noisy kernel could talk its way out of a check.
            truth = self._true_slopes.along(varied, directions[at])
            if truth.is_kink or not finite[at]:
                found[at] = claimed[at] = allowed[at] = 0
                skipped += 1
            else:
                allowed[at] += truth.bend / 2
        shape = x.shape if x.size <= MOST_ELEMENTS else (DIRECTIONS,)
        tolerance = Tolerance(allowed.reshape(shape))
        diff = compare(slot, claimed.reshape(shape), found.reshape(shape), tolerance)
        rounding = f", and {x.dtype} rounding" * (x.dtype != FLOAT64)
        diff.tolerance = f"{RELATIVE_ERROR:g} of the slope{rounding}"
        return diff, skipped

    def _rounding(self, slot: str, directions: Array, terms: Array) -> Array | float:
        """What the gradient's own arithmetic may add along each direction."""
        dtype = max(self._call.dtype, self._call.inputs[self._varied[slot]].dtype, key=_epsilon)
        if self._spec is None:
            return differences.rounding_allowed(dtype, terms)
        if dtype == FLOAT64 or not len(directions):
            return 0.0
        grad_call = self._grad_call(Reference())
        error = np.broadcast_to(tolerances(grad_call)[slot].error, directions.shape[1:])
        if dtype in HALVES:
            true = np.abs(widen(Reference().run(grad_call)[slot]))
            error = error + _epsilon(dtype) * np.fmax(true, ml_dtypes.finfo(dtype).tiny)
        # Elements round independently of each other.
        spread = np.square(directions * np.nan_to_num(error)).reshape(len(directions), -1)
        return np.asarray(
            np.sqrt(spread.sum(axis=1)) * (1 if spread.shape[1] <= MOST_ELEMENTS else 4)
        )

    def _run(self, device: Device, moved: Mapping[str, Array]) -> dict[str, Array]:
        """What the gradient may read, which has to have the shapes and dtypes of the spec."""
        call = self._call.replace(inputs={**self._call.inputs, **moved})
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


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps) if dtype in FLOATS else 0.0

"""Calls made from a kernel's spec: random ones, benchmark workloads, and their backward calls."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from oprun import catalog
from oprun.checks.default_sample import default_sample
from oprun.compare.backward import Forward, backward
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel, invoke
from oprun.core.slots import flatten
from oprun.core.tensors import FLOAT32, INT32, INT64, Array, DType, Meta
from oprun.sampling import Alter, Draw, Sample, Workload, normal


def forward_kernel(kernel: Kernel) -> Kernel:
    """The kernel that a gradient or double grad belongs to; a forward kernel itself."""
    while kernel.gradient_of is not None:
        kernel = catalog.kernels()[kernel.gradient_of]
    return kernel


def ops_named(op: str) -> list[str]:
    """What `OP|all` stands for in a command that generates calls."""
    if op == "all":
        return [name for name in catalog.rules() if catalog.forward_op(name) == name]
    return [catalog.signature(op).op]


class Recipe(NamedTuple):
    """How a generated call is made. A gradient's inputs depend on each other; these do not."""

    origin: Call
    """The call itself or, if there is an `upstream`, the call whose gradient it is."""
    upstream: Array | None = None
    alter: Alter | None = None
    omitted: frozenset[str] = frozenset()
    """Optional inputs to leave out, by kernel name."""

    def call(self) -> Call:
        """Raises `InputError` if the origin is not a valid call."""
        upstream = self.upstream
        if upstream is None:
            return self.origin
        call = backward(self.origin, lambda shape, dtype: upstream)
        assert call is not None
        inputs = call.signature.to_kernel(call.inputs)
        if self.alter is not None:
            inputs |= self.alter(inputs)
        kept = {name: array for name, array in inputs.items() if name not in self.omitted}
        return call.replace(inputs=call.signature.to_legacy(kept))


def upstream_meta(call: Call) -> Meta:
    """What the gradient that comes in to a forward call looks like."""
    return next(iter(call.validated().outputs.values()))


def random_calls(op: str, draw: Draw, dtype: DType | None = None) -> Iterator[Call]:
    """A valid call of a forward op, then of its gradient, then of its double grad."""
    return (call for _, call in random_recipes(op, draw, dtype))


def random_recipes(
    op: str, draw: Draw, dtype: DType | None = None
) -> Iterator[tuple[Recipe, Call]]:
    """`random_calls`, each with how it was made."""
    signature = catalog.signature(op)
    kernel = signature.kernel
    dtype = draw.pick("dtype", dtypes_by_weight(kernel)) if dtype is None else dtype
    sample = (kernel.sample or partial(default_sample, signature))(draw, dtype)
    origin = catalog.call_of(op, sample)
    if draw.flag("omit defaults"):
        origin = without_defaults(origin)
    origin = _with_held_attrs(draw, origin)
    if signature.rule.respell is not None:
        origin = signature.rule.respell(draw, origin)
    yield Recipe(origin), origin

    gradient = catalog.gradient(signature)
    if gradient is None:
        return
    make_upstream = sample.upstream or draw.values
    alter = None if draw.smooth else sample.alter
    arriving = upstream_meta(origin)
    recipe = Recipe(origin, make_upstream(arriving.shape, arriving.dtype), alter)
    omitted = frozenset(name for name in gradient.kernel.optional if draw.flag(f"omit {name}", 3))
    call = recipe._replace(omitted=omitted).call()
    if not omitted or call.refusal is None:
        recipe = recipe._replace(omitted=omitted)
    else:
        call = recipe.call()
    yield recipe, call

    if (double := backward(call, make_upstream)) is not None:
        yield Recipe(double), double


def dtypes_by_weight(kernel: Kernel) -> list[DType]:
    """An op that is only a reference is there for models, which have few dtypes."""
    if catalog.is_tuned(kernel):
        return list(kernel.dtypes)
    weights = {"float32": 8, "float64": 3, "int32": 3, "int64": 3}
    return [dtype for dtype in kernel.dtypes for _ in range(weights.get(dtype.name, 1))]


def without_defaults(call: Call) -> Call:
    """The same call, naming only the attributes that it has to."""
    given, defaults = (call.signature.typed_attrs(attrs) for attrs in (call.attrs, {}))
    required = {attr.name for attr in call.signature.attrs if attr.default is None}
    needed = [n for n in call.attrs if n in required or repr(given[n]) != repr(defaults[n])]
    return call.replace(attrs={name: call.attrs[name] for name in needed})


def _with_held_attrs(draw: Draw, call: Call) -> Call:
    """With some attributes also given as the tensors that overrule them."""
    signature, inputs = call.signature, dict(call.inputs)
    for name, slots in signature.rule.held.items():
        value = call[signature.kernel_names[name]]
        if not draw.flag(f"hold {name}", 4) or value in (None, ()):
            continue
        slot = draw.pick(f"holder of {name}", slots)
        numbers = np.atleast_1d(value)
        if signature.read_attrs[name].type.is_integer:
            is_wide = draw.chance(0.25) or np.any(numbers != numbers.astype(INT32))
            numbers = numbers.astype(INT64 if is_wide else INT32)
        else:
            with np.errstate(all="ignore"):
                numbers = numbers.astype(draw.choice([FLOAT32, call.dtype]))
        inputs |= flatten({slot: list(numbers[:, None]) if slot in signature.lists else numbers})
    held = call.replace(inputs=inputs)
    return call if len(inputs) == len(call.inputs) or held.refusal else held


def workloads(kernel: Kernel) -> list[Workload]:
    """A kernel that declares none is timed on a large generated call."""
    return list(kernel.workloads) or [Workload(GENERATED, (), {})]


GENERATED = "generated"
_GENERATED_SIZE = 200_000


def workload_call(op: str, workload: Workload, dtype: DType) -> Call:
    """The forward call of a benchmark, on seeded normal values."""
    signature = catalog.signature(op)
    kernel, rng = signature.kernel, np.random.default_rng(0)
    if workload.name == GENERATED:
        calls = (
            next(random_calls(op, Draw(n, _GENERATED_SIZE, smooth=True), dtype)) for n in range(8)
        )
        return max(calls, key=lambda call: sum(x.size for x in call.inputs.values()))
    if kernel.workload_inputs is not None:
        attrs = signature.typed_attrs(signature.to_legacy_attrs(workload.attrs))
        givens = {"rng": rng, "shape": workload.shape, "dtype": dtype}
        inputs = invoke(kernel, kernel.workload_inputs, signature.to_kernel(attrs) | givens)
    elif len(signature.required_inputs) == 1:
        inputs = {kernel.inputs[0]: normal(rng, workload.shape, dtype)}
    else:
        raise InputError(f"one shape does not describe a call of {op}; time a case with --case")
    return catalog.call_of(op, Sample(inputs, dict(workload.attrs)))


def seeded_backward(call: Call, forward: Forward | None = None) -> Call | None:
    """`backward` with a normal upstream gradient that is the same on every run."""
    rng = np.random.default_rng(1)
    return backward(call, lambda shape, dtype: normal(rng, shape, dtype), forward)

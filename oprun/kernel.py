"""A kernel's spec, the implementations of it, and one validated call.

Every function that a spec or a device names takes the kernel's arguments by keyword. It lists
only those it needs, and `**attrs` collects the attributes that it did not list. In an error
message, an argument's name goes in `backticks`; the mapping turns it into the legacy name.
"""

import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from oprun.errors import InputError
from oprun.limits import require_memory
from oprun.sampling import Draw, Sample, Workload, normal_x
from oprun.tensors import MAX_RANK, OPEN, Array, DType, Meta
from oprun.tolerance import Tolerance

Function = TypeVar("Function", bound=Callable[..., Any])

_BFLOAT16_HINT = "; if it holds bfloat16 bits, say so with --bfloat16 or in case.toml"


class AttrType(enum.Enum):
    BOOL = "bool"
    INT = "int"
    INTS = "ints"
    FLOAT = "float32"
    STRING = "string"


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """What a kernel takes and gives, on every device."""

    name: str
    inputs: tuple[str, ...]
    attrs: Mapping[str, AttrType]
    outputs: tuple[str, ...]
    dtypes: tuple[DType, ...]
    """Of the first input, which is the dtype of the call."""
    infer: Callable[..., Mapping[str, Meta]]
    """Refuses bad shapes and attributes, and describes the outputs produced. Sees no data."""
    tolerance: Callable[..., Mapping[str, Tolerance]]
    """How far each float output may be from the true one, given the data."""
    optional: tuple[str, ...] = ()
    check_values: Callable[..., None] | None = None
    """Refuses bad data, such as an index out of range."""
    open_size: Callable[..., int] | None = None
    """Reads from the data the size that `infer` left `OPEN`."""
    unread: Callable[..., tuple[str, ...]] | None = None
    """The inputs whose values play no part, which a benchmark does not count as moved."""
    gradient_of: str | None = None
    """For a gradient or double grad, the kernel that it differentiates."""
    sample: Callable[[Draw, DType], Sample] | None = None
    """Generates a valid forward call; gradient calls are derived from it."""
    workloads: Sequence[Workload] = ()
    workload_inputs: Callable[..., dict[str, Array]] = normal_x
    """Builds a workload's tensors from `rng`, `shape`, `dtype` and any attributes."""

    def gradient(self, **differences: Any) -> "Kernel":
        """The spec of this kernel's gradient, which has the same attributes and dtypes."""
        inherited: dict[str, Any] = {
            "name": f"{self.name}_grad",
            "gradient_of": self.name,
            "open_size": None,
            "sample": None,
            "workloads": (),
        }
        return replace(self, **(inherited | differences))

    def infer_outputs(
        self, inputs: Mapping[str, Meta | None], attrs: Mapping[str, Any]
    ) -> Mapping[str, Meta]:
        """Validate a call without its data."""
        for name, meta in inputs.items():
            if meta is not None and meta.ndim > MAX_RANK:
                raise InputError(f"`{name}` has rank {meta.ndim}; the most is {MAX_RANK}")
        first = inputs[self.inputs[0]]
        assert first is not None
        if first.dtype not in self.dtypes:
            supported = ", ".join(dtype.name for dtype in self.dtypes)
            hint = _BFLOAT16_HINT if first.dtype == "uint16" else ""
            raise InputError(
                f"`{self.inputs[0]}` is {first.dtype}, but the op takes {supported}{hint}"
            )
        outputs: Mapping[str, Meta] = self.invoke(self.infer, {**inputs, **attrs})
        return outputs

    def bind(self, inputs: Mapping[str, Array | None], attrs: Mapping[str, Any]) -> "Call":
        """Validate shapes, dtypes and attributes. `Call.check_values` does the rest."""
        metas = [None if x is None else (x.shape, x.dtype) for x in inputs.values()]
        outputs = _infer_cached(self, tuple(metas), tuple(attrs.values()))
        if self.open_size is not None:
            # The size means nothing until the data that it comes from is known to be valid.
            Call(self, inputs, attrs, outputs).check_values()
            size = self.invoke(self.open_size, {**inputs, **attrs})
            outputs = {
                name: Meta(tuple(size if n == OPEN else n for n in meta.shape), meta.dtype)
                for name, meta in outputs.items()
            }
            require_memory(outputs)
        return Call(self, inputs, attrs, outputs)

    def invoke(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Call `function` with those of `arguments` that it asks for."""
        return function(**{name: arguments[name] for name in parameters(self, function)})


@functools.lru_cache(maxsize=256)
def _infer_cached(
    kernel: Kernel, metas: tuple[Any, ...], attrs: tuple[Any, ...]
) -> Mapping[str, Meta]:
    inputs = {name: meta and Meta(*meta) for name, meta in zip(kernel.inputs, metas, strict=True)}
    outputs = kernel.infer_outputs(inputs, dict(zip(kernel.attrs, attrs, strict=True)))
    require_memory(outputs)
    return outputs


@functools.cache
def parameters(kernel: Kernel, function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of the arguments that `function` asks for when it serves `kernel`."""
    names: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += [name for name in kernel.attrs if name not in names]
        else:
            names.append(parameter.name)
    return tuple(names)


class Call(NamedTuple):
    """One call of a kernel, in the order of its signature. An absent input is None."""

    kernel: Kernel
    inputs: Mapping[str, Array | None]
    attrs: Mapping[str, Any]
    outputs: Mapping[str, Meta]

    @property
    def dtype(self) -> DType:
        first = self.inputs[self.kernel.inputs[0]]
        assert first is not None
        return first.dtype

    @property
    def has_work(self) -> bool:
        return any(0 not in meta.shape for meta in self.outputs.values())

    def invoke(self, function: Callable[..., Any], **extra: Any) -> Any:
        return self.kernel.invoke(function, {**self.inputs, **self.attrs, **extra})

    def check_values(self) -> None:
        if self.kernel.check_values is not None:
            self.invoke(self.kernel.check_values)


@dataclass(frozen=True)
class Implementation:
    """A function that computes some kernels on the device that its file is named after."""

    function: Callable[..., Any] = field(repr=False)
    kernels: tuple[str, ...]
    dtypes: tuple[DType, ...] | None
    checks_values: bool
    only_plans: bool = False


Step: TypeAlias = Callable[..., object]
"""Takes the tensors, and writes the outputs. It returns something true on meeting bad values."""


def implements(
    *kernels: str, dtypes: tuple[DType, ...] | None = None, checks_values: bool = False
) -> Callable[[Function], Function]:
    """Register a function in `reference.py`, `cpu.py` or `gpu.py` as these kernels.

    A reference returns its outputs. The others get them, allocated, as further arguments (None
    for one that the call does not produce), and must write every element.

    `dtypes` narrows the spec's. With `checks_values`, the function is handed unchecked data and
    raises `BadValuesError` on meeting what the spec's `check_values` would refuse.
    """

    def register(function: Function) -> Function:
        vars(function)["implementation"] = Implementation(function, kernels, dtypes, checks_values)
        return function

    return register


def plans(*kernels: str, checks_values: bool = False) -> Callable[[Function], Function]:
    """Like `implements`, for a function in `cpu.py` whose work is kept for the next such call.

    It gets a `Meta` for each tensor and returns a `Step`, which takes those same tensors in the
    order in which the function names them: inputs, and then outputs.
    """

    def register(function: Function) -> Function:
        planner = Implementation(function, kernels, None, checks_values, only_plans=True)
        vars(function)["implementation"] = planner
        return function

    return register


class BadValuesError(Exception):
    """A kernel met invalid data. The spec's `check_values` words the message."""

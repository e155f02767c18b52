"""A kernel's spec, and the tuned implementations of it.

Every function that a spec, a rule's row or a device names takes the kernel's arguments by keyword.
It lists only those it needs; `**attrs` collects the attributes that it did not list, and `call` is
the whole call. In an error message, an argument's name goes in `backticks`, and the user sees its
legacy name.
"""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from oprun.core.attributes import AttrType
from oprun.core.slots import Lod
from oprun.core.tensors import ALL_DTYPES, Array, DType, Meta
from oprun.core.tolerance import Tolerance

if TYPE_CHECKING:
    from oprun.sampling import Draw, Sample, Workload

Function = TypeVar("Function", bound=Callable[..., Any])
Step: TypeAlias = Callable[..., object]
"""Takes the tensors, and writes the outputs. It returns something true on meeting bad values."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """What a kernel takes and gives, on every device.

    A function that speaks of the outputs returns a dict by their names. If the kernel has only
    one output, it may return that alone.
    """

    name: str
    inputs: tuple[str, ...]
    attrs: Mapping[str, AttrType]
    outputs: tuple[str, ...] = ("out",)
    dtypes: tuple[DType, ...] = ALL_DTYPES
    """Of the call, which is that of `dtype_of`."""
    reference: Callable[..., Any]
    """The right answer. It is rounded to the dtypes that `infer` gives. Beside an output `out`,
    it may return the sequence offsets `out_lod`."""
    infer: Callable[..., Any]
    """Refuses bad shapes and attributes, and gives a `Meta` for each output that has content.
    It sees no data, and any size may be `OPEN`."""
    tolerance: Tolerance | Callable[..., Any]
    """How far each float output may be from the true one: a class from `tolerance`, or a function
    of the data."""
    widens: bool = False
    """Whether the reference is handed floats as float64."""
    dtype_of: str | None = None
    """An input or attribute, if not the first input."""
    optional: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    """The inputs and outputs that are lists of tensors."""
    sequences: tuple[str, ...] = ()
    """The inputs whose sequence offsets are an argument too: `x_lod` for `x`, () if it has none."""
    sizes: tuple[str, ...] = ()
    """Small inputs whose `values` `infer` sees, and attributes in which it can take `OPEN`."""
    follow: Callable[..., Any] | None = None
    """What can be said of the outputs' values from what is known of the inputs'; see `known`."""
    check_values: Callable[..., None] | None = None
    """Refuses bad data, such as an index out of range."""
    open_size: Callable[..., int] | None = None
    """Reads from the data the size that `infer` left `OPEN`, so that outputs can be allocated."""
    ties: Callable[..., Iterator[Any]] | None = None
    """Yields results that other winners among equal candidates lead to. It also gets `actual`, a
    device's outputs, to guess which are worth a look."""
    misread: Callable[..., Mapping[str, Any]] | None = None
    """The attributes as a kernel takes them that is wrong about where the channels are, if no
    layout's name says so."""
    resolve: Callable[..., Mapping[str, Any]] | None = None
    """The attributes that leave a kernel something to work out, worked out: axes that count from
    the end, paddings and windows. A kernel file may ask for them."""
    unread: Callable[..., tuple[str, ...]] | None = None
    """The inputs whose values play no part, which a benchmark does not count as moved."""
    gradient_of: str | None = None
    """For a gradient or double grad, the kernel that it differentiates."""
    sample: "Callable[[Draw, DType], Sample] | None" = None
    """Generates a valid forward call; gradient calls are derived from it."""
    workloads: "Sequence[Workload]" = ()
    layers: "Sequence[Workload]" = ()
    """Its uses in real networks, with `OPEN` for a size that the benchmark's sweep draws."""
    workload_inputs: Callable[..., dict[str, Array]] | None = None
    """Builds a workload's tensors from `rng`, `shape`, `dtype` and any attributes, if they are
    more than one input of normal values."""

    def gradient(self, **differences: Any) -> "Kernel":
        """The spec of this kernel's gradient, which has the same attributes and dtypes."""
        inherited: dict[str, Any] = {
            "name": f"{self.name}_grad",
            "gradient_of": self.name,
            **dict.fromkeys(("workloads", "layers"), ()),
            **dict.fromkeys(("open_size", "sample", "follow", "ties")),
        }
        return replace(self, **(inherited | differences))

    def by_output(self, returned: Any) -> dict[str, Any]:
        """What a function returned, as a dict by output name."""
        if isinstance(returned, Mapping):
            return dict(returned)
        if len(self.outputs) > 1 or type(returned) is tuple:
            raise TypeError(f"{self.name} must give its outputs as a dict by name")
        return {self.outputs[0]: returned}


def like_x(x: Meta) -> Meta:
    """The inference of an op whose output looks like its input."""
    return x


def kernel(
    *names: str,
    tolerance: Tolerance | Callable[..., Any],
    infer: Callable[..., Any] = like_x,
    **spec: Any,
) -> Callable[[Function], Function]:
    """Declare a kernel by its reference, whose parameters are its signature, in phi's order.

    An input is an `Array` or a `list[Array]`, perhaps `| None`. The types of attributes are in
    `attributes`. `spec` has any other fields of `Kernel`. The kernel is named after the function,
    unless it has `names`. Unless values are only moved or selected, floats arrive as float64.
    """

    def declare(reference: Function) -> Function:
        fields = _signature(reference)
        fields["lists"] += spec.pop("lists", ())
        fields |= {"widens": not isinstance(tolerance, Tolerance)} | spec
        vars(reference).setdefault("kernels", []).extend(
            Kernel(name=name, reference=reference, infer=infer, tolerance=tolerance, **fields)
            for name in names or (reference.__name__,)
        )
        return reference

    return declare


_PLAIN_TYPES: dict[Any, AttrType] = {
    bool: AttrType.BOOL,
    int: AttrType.INT,
    float: AttrType.FLOAT,
    str: AttrType.STRING,
    DType: AttrType.DTYPE,
}


def _signature(reference: Callable[..., Any]) -> dict[str, Any]:
    fields: dict[str, Any] = dict.fromkeys(("inputs", "optional", "lists", "sequences"), ())
    attrs = {}
    for name, parameter in inspect.signature(reference).parameters.items():
        declared, may_be_absent = parameter.annotation, False
        if typing.get_origin(declared) in (typing.Union, types.UnionType):
            declared, may_be_absent = typing.get_args(declared)[0], True
        if declared in (Array, list[Array]):
            fields["inputs"] += (name,)
            fields["optional"] += (name,) * may_be_absent
            fields["lists"] += (name,) * (declared != Array)
        elif declared == Lod:
            fields["sequences"] += (name.removesuffix("_lod"),)
        elif name != "call":
            attrs[name] = _PLAIN_TYPES.get(declared) or declared.__metadata__[0]
    return fields | {"attrs": attrs}


@functools.lru_cache(maxsize=8192)
def parameters(kernel: Kernel, function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of the arguments that `function` asks for when it serves `kernel`."""
    names: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += [name for name in kernel.attrs if name not in names]
        else:
            names.append(parameter.name)
    return tuple(names)


def invoke(kernel: Kernel, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call `function` with those of `arguments` that it asks for. Its defaults fill in the rest."""
    wanted = parameters(kernel, function)
    return function(**{name: arguments[name] for name in wanted if name in arguments})


@dataclass(frozen=True)
class Implementation:
    """A function that computes some kernels on the device that its module is named after."""

    function: Callable[..., Any] = field(repr=False)
    kernels: tuple[str, ...]
    dtypes: tuple[DType, ...] | None = None
    checks_values: bool = False
    only_plans: bool = False


def implements(
    *kernels: str, dtypes: tuple[DType, ...] | None = None, checks_values: bool = False
) -> Callable[[Function], Function]:
    """Register a function in a family's `cpu` or `gpu` module as these kernels.

    It gets the outputs, allocated, as further arguments (None for one that the call does not
    produce), and must write every element.

    `dtypes` narrows the spec's. With `checks_values`, the function is handed unchecked data and
    raises `BadValuesError` on meeting what the spec's `check_values` would refuse.
    """

    def register(function: Function) -> Function:
        vars(function)["implementation"] = Implementation(function, kernels, dtypes, checks_values)
        return function

    return register


def plans(*kernels: str, checks_values: bool = False) -> Callable[[Function], Function]:
    """Like `implements`, for a function in `cpu` whose work is kept for the next such call.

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

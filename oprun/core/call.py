"""One call of one legacy op, with or without its data."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oprun.core import attributes
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel, invoke
from oprun.core.limits import require_memory
from oprun.core.rule import Signature
from oprun.core.slots import Lod, by_slot, flatten, require_lod
from oprun.core.tensors import (
    MAX_RANK,
    MOST_KNOWN,
    OPEN,
    Array,
    DType,
    Meta,
    UnknownError,
    as_tensor,
    entries,
    fits,
    widen,
)

_ONEDNN = ("use_mkldnn", "use_onednn")
_BFLOAT16_HINT = "; if it holds bfloat16 bits, say so with --bfloat16 or in case.toml"


@dataclasses.dataclass(eq=False)
class Call:
    """The fields are the call as it was written, valid or not. `catalog.bind` makes one.

    The properties speak the kernel's names, and are worked out once. They raise `InputError`, in
    the user's names, if the call is too far from valid to have them. `call["x"]` is an argument.
    """

    op: str
    inputs: Mapping[str, Any]
    """An `Array` or a `Meta` for each tensor. Those of a list are `X.0`, `X.1`."""
    attrs: Mapping[str, Any]
    mapping: Signature | None = None
    """None for an op that only Paddle can run."""
    lod: Mapping[str, Lod] = dataclasses.field(default_factory=dict)
    """The sequence offsets of the inputs that have any."""
    writes: Sequence[str] | None = None
    """The outputs that a saved op was given. Otherwise it has all that the op declares."""
    in_place: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For an output of a saved op that overwrites an input, that input."""
    attr_kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """How a saved op stored each attribute. One held in variables is given as those inputs. Those
    that no release declares are passed over, as Paddle passes over them."""

    def replace(self, **fields: Any) -> "Call":
        return dataclasses.replace(self, **fields)

    def with_args(self, **args: Any) -> "Call":
        """The same call, whose kernel gets these arguments in place of its own."""
        changed = self.replace()
        vars(changed)["args"] = {**self.args, **args}
        return changed

    @property
    def signature(self) -> Signature:
        if self.mapping is None:
            raise InputError(f"oprun has no mapping for {self.op}, so only Paddle can run it")
        return self.mapping

    @property
    def kernel(self) -> Kernel:
        return self.signature.kernel

    @functools.cached_property
    def args(self) -> dict[str, Any]:
        """All the kernel's arguments. An absent input, or a missing attribute, is None."""
        try:
            return self._bound()
        except InputError as error:
            raise self.signature.explain(error) from None

    def _bound(self) -> dict[str, Any]:
        signature, kernel = self.signature, self.kernel
        signature.require_known_inputs(self.inputs)
        given = {name: _checked(name, x) for name, x in self.inputs.items() if x is not None}
        slots = {slot: [given[n] for n in names] for slot, names in by_slot(given).items()}
        args: dict[str, Any] = {}
        for slot, name in zip(signature.inputs, kernel.inputs, strict=True):
            if slot in slots:
                args[name] = slots[slot] if name in kernel.lists else slots[slot][0]
            elif name in kernel.optional:
                args[name] = None
            else:
                raise InputError(f"input {slot} is required")
        signature.require_known_attrs([name for name in self.attrs if name not in self.attr_kinds])
        typed = signature.typed_attrs(self.attrs)
        args |= {signature.kernel_names[attr.name]: typed[attr.name] for attr in signature.attrs}
        if signature.rule.derive is not None:
            args |= invoke(kernel, signature.rule.derive, typed)
        for attr, holders in signature.held.items():
            if slot := next((slot for slot in holders if slot in slots), ""):
                name = signature.kernel_names[attr]
                args[name] = attributes.read(slot, slots[slot], kernel.attrs[name])
        for name, lod in self.lod.items():
            if name not in given or not given[name].shape:
                raise InputError(f"there is a lod for {name}, which is no input that has rows")
            require_lod(lod, given[name].shape[0])
        for name in kernel.sequences:
            lod = self.lod.get(signature.legacy_names[name], ())
            args[f"{name}_lod"] = tuple(map(tuple, lod))
        return args

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    def __contains__(self, name: str) -> bool:
        return self.args.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self.args.get(name, default)

    @property
    def tensors(self) -> dict[str, Any]:
        """The kernel's inputs, in its order."""
        return {name: self.args[name] for name in self.kernel.inputs}

    @property
    def settings(self) -> dict[str, Any]:
        """The kernel's other arguments: attributes, and sequence offsets."""
        return {name: value for name, value in self.args.items() if name not in self.kernel.inputs}

    @property
    def shown_attrs(self) -> dict[str, Any]:
        """For a report: by legacy name, with defaults, and with a switch to oneDNN that is on."""
        hints = {name: self.attrs[name] for name in _ONEDNN if self.attrs.get(name)}
        return self.signature.to_legacy_attrs(self.settings) | hints

    def hint(self, name: str) -> Any:
        """An attribute that reaches no kernel."""
        return self.attrs.get(name, self.signature.hints.get(name))

    @property
    def asks_for_onednn(self) -> bool:
        return any(map(self.attrs.get, _ONEDNN))

    @property
    def is_grad(self) -> bool:
        return "out_grad" in self.kernel.inputs

    @property
    def has_data(self) -> bool:
        return self.knows(*self.args)

    def knows(self, *names: str) -> bool:
        """Whether nothing in these arguments is left to the run."""
        args = flatten({name: self.args[name] for name in names if name in self.args}).values()
        return not any(isinstance(arg, Meta) or attributes.has_open(arg) for arg in args)

    @property
    def x(self) -> Any:
        """The first input's first tensor."""
        return next(iter(flatten(self.tensors).values()))

    @property
    def dtype(self) -> DType:
        """What selects a kernel."""
        source = self.args[self.kernel.dtype_of] if self.kernel.dtype_of else None
        source = self.x if source is None else source[0] if isinstance(source, list) else source
        dtype: DType = source if isinstance(source, np.dtype) else source.dtype
        return dtype

    @functools.cached_property
    def outputs(self) -> Mapping[str, Meta]:
        """Those that have content; `out.0` and `out.1` for a list. This validates all but the data.

        Without data, raises `UnknownError` if even their ranks are left to the run.
        """
        try:
            return self._inferred()
        except InputError as error:
            raise self.signature.explain(error) from None

    def _inferred(self) -> Mapping[str, Meta]:
        signature, kernel = self.signature, self.kernel
        for name, attr_type, default in signature.attrs:
            is_missing = default is None and name not in self.attrs
            if is_missing and signature.kernel_names[name] not in self:
                raise InputError(f"attribute {name} ({attr_type.value}) is required")
        seen = dict(self.args)
        for name, value in self.args.items():
            if name in kernel.inputs:
                seen[name] = _seen_by_infer(name, value, with_values=name in kernel.sizes)
            elif attributes.has_open(value) and name not in kernel.sizes:
                raise UnknownError(f"{signature.legacy_names[name]} is left to the run")
        if kernel.inputs or self.get(kernel.dtype_of or "") is not None:
            self._require_dtype()
        returned = invoke(kernel, kernel.infer, seen | {"call": self})
        outputs = {
            name: Meta(meta.shape, meta.dtype)
            for name, meta in flatten(kernel.by_output(returned)).items()
        }
        for name, meta in outputs.items():
            if meta.ndim > MAX_RANK:
                raise InputError(f"`{name}` would have rank {meta.ndim}; the most is {MAX_RANK}")
        if not self.has_data:
            return outputs
        if kernel.open_size is not None:
            # The size means nothing until the data that it comes from is known to be valid.
            self.check_values()
            size = self.invoke(kernel.open_size)
            outputs = {
                name: meta.reshape(tuple(size if n == OPEN else n for n in meta.shape))
                for name, meta in outputs.items()
            }
        require_memory(outputs)
        return outputs

    def _require_dtype(self) -> None:
        if self.dtype not in self.kernel.dtypes:
            name = self.kernel.dtype_of or self.kernel.inputs[0]
            supported = ", ".join(dtype.name for dtype in self.kernel.dtypes)
            hint = _BFLOAT16_HINT if self.dtype == "uint16" else ""
            raise InputError(f"`{name}` is {self.dtype}, but the op takes {supported}{hint}")

    def check_values(self) -> None:
        if self.kernel.check_values is not None and self.has_data:
            try:
                self.invoke(self.kernel.check_values)
            except InputError as error:
                raise self.signature.explain(error) from None

    @functools.cached_property
    def refusal(self) -> InputError | None:
        """Why the call is not valid, as far as what is known of it can tell."""
        try:
            _ = self.outputs
            self.check_values()
        except InputError as error:
            return error.with_traceback(None)
        except UnknownError:
            pass
        return None

    def validated(self) -> "Call":
        if self.refusal is not None:
            raise copy.copy(self.refusal)
        return self

    @property
    def has_work(self) -> bool:
        return any(0 not in meta.shape for meta in self.outputs.values())

    def invoke(self, function: Callable[..., Any], **extra: Any) -> Any:
        return invoke(self.kernel, function, {**self.args, "call": self, **extra})

    def widened(self) -> dict[str, Any]:
        """The inputs, with floats as float64."""
        return {
            name: x if x is None else list(map(widen, x)) if isinstance(x, list) else widen(x)
            for name, x in self.tensors.items()
        }

    def unrounded(self, **args: Any) -> dict[str, Any]:
        """What the reference returns in float64, with `args` in place of the call's own."""
        with np.errstate(all="ignore"):
            returned = self.invoke(self.kernel.reference, **self.widened() | args)
        return flatten(self.kernel.by_output(returned))

    def compute(self) -> dict[str, Any]:
        """The right outputs of a valid call, and any `out_lod` that the reference gives."""
        kernel = self.kernel
        if not self.has_work:
            return {name: np.empty(meta.shape, meta.dtype) for name, meta in self.outputs.items()}
        with np.errstate(all="ignore"):
            args = self.widened() if kernel.widens else {}
            returned = kernel.by_output(self.invoke(kernel.reference, **args))
            lods = {name: returned.pop(name) for name in list(returned) if name.endswith("_lod")}
            arrays = flatten(returned)
            outputs = {name: self._rounded(name, arrays[name]) for name in self.outputs}
        return outputs | lods

    def _rounded(self, name: str, returned: Any) -> Array:
        """An array of the caller's own, which no input shares memory with."""
        meta = self.outputs[name]
        array = as_tensor(np.asarray(returned).astype(meta.dtype, copy=False))
        if not fits(array.shape, meta.shape):
            raise AssertionError(f"{self.op} inferred {meta.shape} for {name}, not {array.shape}")
        is_shared = any(np.may_share_memory(array, x) for x in flatten(self.tensors).values())
        return array.copy() if is_shared or not array.flags.writeable else array


def _checked(name: str, tensor: object) -> Any:
    if isinstance(tensor, Meta):
        return tensor
    if not isinstance(tensor, np.ndarray | np.generic):
        raise InputError(f"input {name} must be a NumPy array, not {type(tensor).__name__}")
    return as_tensor(np.asanyarray(tensor))


def _seen_by_infer(name: str, held: Any, *, with_values: bool) -> Any:
    if held is None or isinstance(held, list):
        return held and [_seen_by_infer(name, x, with_values=with_values) for x in held]
    if held.ndim > MAX_RANK:
        raise InputError(f"`{name}` has rank {held.ndim}; the most is {MAX_RANK}")
    if not with_values:
        return Meta.of(held)
    if held.size > MOST_KNOWN:
        raise InputError(f"`{name}` must hold a few numbers, not {held.size:,}")
    return Meta(held.shape, held.dtype, entries(held))

"""The ops of a program that oprun has a kernel for, as calls in legacy names."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from oprun import catalog
from oprun.core.attributes import AttrType
from oprun.core.errors import InputError
from oprun.core.kernel import Kernel
from oprun.core.rule import Rule
from oprun.core.tensors import OPEN, Meta

from .facts import Fact, Step, UnknownError

_PIR_ATTRS = {"perm": "axis"}
_PIR_BOOKKEEPING = ("struct_name", "stop_gradient", "chunk_id", "origin_id", "op_role")
_LARGE_SIZES = (720, 5041)


class Call(NamedTuple):
    """A call without data. Sizes may be `OPEN`, and numbers in attributes None."""

    rule: Rule
    inputs: Mapping[str, Meta]
    attrs: Mapping[str, Any]
    unknown: tuple[str, ...] = ()
    """Slots and attributes that the op is not known to have."""

    @property
    def kernel(self) -> Kernel:
        return self.rule.kernel

    @property
    def fed_attrs(self) -> list[str]:
        """Those whose values only the run can tell."""
        return [name for name, value in self.attrs.items() if _has_gap(value)]

    def with_fed_attrs(self, number: int) -> "Call":
        def fill(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(fill, value))
            return number if value is None else value

        return self._replace(attrs={name: fill(value) for name, value in self.attrs.items()})

    def examples(self, sizes: tuple[int, ...]) -> Iterator[tuple["Call", dict[str, Meta]]]:
        """Valid calls that this one may turn out to be, each with its outputs by legacy slot.

        `sizes` are tried for the open ones. Raises `InputError` if no size makes the call valid.
        """
        shapes = [meta.shape for meta in self.inputs.values()]
        choices = [(1, 1)]
        if any(OPEN in shape for shape in shapes):
            neighbours = sorted({1, *(size for shape in shapes for size in shape if size > 0)})
            choices = [(2, size) for size in sizes]
            choices += [(first, size) for first in neighbours for size in (*sizes, *neighbours)]
            choices += [(size, size) for size in _LARGE_SIZES]
        refusals = []
        for first, other in choices:
            try:
                example = self._sized(first, other)
                yield example, self.rule.to_legacy(example._infer(self.kernel))
            except InputError as error:
                refusals.append(error)
        if len(refusals) == len(choices):
            raise self.rule.explain(refusals[-1])

    def output_shapes(self) -> dict[str, Fact]:
        """A size is known if it comes out alike for two very different guesses at the open ones."""
        found = []
        for guess, size in enumerate(_LARGE_SIZES, 2):
            call = self.with_fed_attrs(guess)._sized(size, size)
            found.append(self.rule.to_legacy(call._infer(self.kernel)))
        one, other = found
        return {
            slot: Fact(
                tuple(a if a == b else OPEN for a, b in zip(shape, other[slot].shape, strict=True))
            )
            for slot, (shape, _) in one.items()
        }

    def _infer(self, kernel: Kernel) -> Mapping[str, Meta]:
        given = {self.rule.kernel_names[slot]: meta for slot, meta in self.inputs.items()}
        for name in kernel.inputs:
            if name not in given and name not in kernel.optional:
                raise InputError(f"input `{name}` is required")
        inputs = {name: given.get(name) for name in kernel.inputs}
        return kernel.infer_outputs(inputs, self.rule.map_attrs(self.attrs))

    def _sized(self, first: int, other: int) -> "Call":
        def settle(meta: Meta, like: Meta | None) -> Meta:
            stand_ins = (first, *(other,) * meta.ndim)
            if like is not None and like.ndim == meta.ndim:
                stand_ins = tuple(first if size == OPEN else size for size in like.shape)
            sizes = zip(meta.shape, stand_ins, strict=False)
            return meta._replace(shape=tuple(new if old == OPEN else old for old, new in sizes))

        sized = self._replace(inputs={s: settle(meta, None) for s, meta in self.inputs.items()})
        forward = catalog.kernels().get(self.kernel.gradient_of or "")
        names = self.rule.kernel_names
        if forward is None or not set(forward.inputs) <= {names[slot] for slot in self.inputs}:
            return sized
        # What stands for a forward output cannot be sized freely.
        outputs = sized._infer(forward)
        return self._replace(
            inputs={
                slot: settle(meta, outputs.get(names[slot].removesuffix("_grad")))
                for slot, meta in self.inputs.items()
            }
        )


def _has_gap(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and None in value)


def shaped_call(step: Step) -> Call | None:
    """None if oprun has no kernel for the op. Raises `UnknownError` if a type is not recorded."""
    is_pir = step.op.type.startswith("pd_op.")
    name = step.name if is_pir else step.op.type
    if name not in catalog.rules():
        return None
    rule = catalog.signature(name, () if is_pir else step.op.inputs)
    facts, attrs = (_from_pir if is_pir else _from_legacy)(step, rule)
    inputs = {}
    for slot in filter(facts.__contains__, rule.inputs):
        shape, dtype, *_ = facts[slot]
        if shape is None or dtype is None:
            raise UnknownError(f"the file gives no shape or known dtype for its input {slot}")
        inputs[slot] = Meta(shape, dtype)
    unknown = [f"input {slot}" for slot in facts if slot not in rule.accepted_inputs]
    unknown += [f"attribute {name}" for name in attrs if name not in rule.accepted_attrs]
    known = {attr.name for attr in rule.attrs} | set(rule.ignored_attrs)
    return Call(rule, inputs, {k: v for k, v in attrs.items() if k in known}, tuple(unknown))


def _from_legacy(step: Step, rule: Rule) -> tuple[dict[str, Fact], dict[str, Any]]:
    attrs = {name: attribute.value for name, attribute in step.op.attrs.items()}
    for name in step.op.held_attrs:
        attrs[name] = _held(step, rule, name)
    return {slot: step.operands(slot)[0] for slot in step.op.inputs}, attrs


def _from_pir(step: Step, rule: Rule) -> tuple[dict[str, Fact], dict[str, Any]]:
    """Operands come in the kernel's order, and then any attribute that may be a tensor."""
    attrs = {
        rule.legacy_names.get(_PIR_ATTRS.get(name, name), name): attribute.value
        for name, attribute in step.op.attrs.items()
        if name not in _PIR_BOOKKEEPING
    }
    # PIR's double grad takes the forward input first, which gives only its shape.
    skipped = int(rule.kernel.endswith("_double_grad"))
    places = {str(place): slot for place, slot in enumerate(rule.inputs, skipped)}
    extra = str(skipped + len(rule.inputs))
    if extra in step.op.inputs and rule.attrs[0].name not in attrs:
        attrs[rule.attrs[0].name] = _held(step, rule, rule.attrs[0].name, extra)
    facts = {slot: step.operands(at)[0] for at, slot in places.items() if at in step.op.inputs}
    return facts, attrs


def _held(step: Step, rule: Rule, name: str, *slots: str) -> Any:
    attr = next((attr for attr in rule.attrs if attr.name == name), None)
    try:
        numbers = step.numbers(name, *slots)
    except UnknownError:
        raise UnknownError(f"{name} is a tensor whose length the file does not give") from None
    return numbers[0] if attr and attr.type is not AttrType.INTS and len(numbers) == 1 else numbers

"""Writes one call of an old release in the ops of a new one, by the rewrites of its rows.

A rewrite takes `g`, a `Graph`, and the kernel's arguments by name, or `call`. Its tensors are
`Value`s. It returns the outputs as a reference does. mappings/building.py has the usual steps.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oprun import catalog
from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.slots import by_slot, flatten, gather, slot_of
from oprun.core.tensors import DType, Meta, Shape, UnknownError, fits

from .imitation import NoResultError, foresee
from .rows import Applies, Effect, Row
from .targets import Release


class NoRewriteError(Exception):
    """This call cannot be written so that it gives the old result. The text says why."""


class Substitute(NamedTuple):
    """Stands for an op that a release, or PIR, does not have. mappings/ lists `SUBSTITUTES`."""

    ops: tuple[str, ...]
    text: str
    rewrite: Callable[..., Any]
    """Gives what the op gives on the old release, apart from what its rows' rewrites do."""


class Detour(NamedTuple):
    """Other ops with the same result, for where a route fails. mappings/ lists `DETOURS`."""

    ops: tuple[str, ...]
    text: str
    """Why."""
    rewrite: Callable[..., Any]
    faults: tuple[str | None, ...] = ()
    """The hazards that it avoids, and the passes; None stands for a fault of no one pass. With
    none at all, it is always taken on the way to PIR."""
    on_sequences: bool = False
    """Whether it is only for ops that read sequences."""


def _operator(symbol: str, *, is_swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        operands = (other, value) if is_swapped else (value, other)
        result: Value = value.graph.binary(symbol, *operands)
        return result

    return apply


@dataclass(eq=False)
class Value:
    """A tensor of the program. An operator emits the new release's op, and takes numbers too."""

    graph: "Graph" = field(repr=False)
    meta: Meta

    @property
    def shape(self) -> Shape:
        return self.meta.shape

    @property
    def dtype(self) -> DType:
        return self.meta.dtype

    @property
    def ndim(self) -> int:
        return self.meta.ndim

    __add__, __radd__ = _operator("+"), _operator("+", is_swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", is_swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", is_swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", is_swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __and__, __or__ = _operator("&"), _operator("|")


class Node(NamedTuple):
    """An op that was emitted. Its tensors go by legacy name, as in a `Call`."""

    call: Call
    inputs: dict[str, Value]
    outputs: dict[str, Value]


class Graph(ABC):
    """The ops that replace one call. They all mean what they do on the new release."""

    def __init__(self, old: Release, new: Release, lacks: Callable[[Call], bool]) -> None:
        self.old, self.new = old.measured, new.measured
        self.nodes: list[Node] = []
        self.used: list[Row | Substitute | Detour] = []
        self.inputs: dict[str, Any] = {}
        """Of the op in hand, by legacy slot. Tensors that hold attributes are here too."""
        self._old, self._new, self._lacks = old, new, lacks
        self._went_on = False
        self._call: Call
        self._pending: list[Row] = []

    @abstractmethod
    def binary(self, symbol: str, x: Any, y: Any) -> Any: ...

    @abstractmethod
    def conform(self, x: Value, wanted: Meta) -> Value:
        """The same numbers, in the shape and dtype that the old release gave."""

    @abstractmethod
    def copy(self, x: Value) -> Value: ...

    def op(self, op: str, /, **given: Any) -> Any:
        """Emit a legacy op. What is a `Value`, or a list of them, is an input.

        Gives its output, or a dict by kernel name if it has several. What is None is left out.
        """
        inputs, attrs = _split(given)
        metas = {name: x.meta for name, x in inputs.items()}
        return _as_returned(*self._emit(catalog.bind(op, metas, attrs), inputs))

    def again(self, op: str | None = None, /, **changes: Any) -> Any:
        """The op in hand with these legacy inputs and attributes changed; None removes one.

        The rewrites of the other rows that it still meets are applied to it. With `op`, it goes on
        under that name, and without the attributes that are unknown there.
        """
        call = self._call
        kept = {name: x for name, x in {**call.attrs, **self.inputs}.items() if name not in changes}
        inputs, attrs = _split(kept | changes)
        # An attribute may be saved beside the input of the same name.
        attrs = {name: x for name, x in call.attrs.items() if name not in changes} | attrs
        metas = {name: x.meta for name, x in inputs.items()}
        if op is None:
            kinds = {name: kind for name, kind in call.attr_kinds.items() if name not in changes}
            slots = (*call.signature.outputs, *call.signature.ignored_outputs)
            unwritten = [s for s in slots if s not in map(slot_of, call.writes or ())]
            writes = call.writes and [*call.writes, *unwritten]
            changed = call.replace(
                inputs=metas, attrs=attrs, attr_kinds=kinds, in_place={}, writes=writes
            )
        else:
            accepted = catalog.signature(op, inputs).accepted_attrs
            changed = catalog.bind(op, metas, {n: x for n, x in attrs.items() if n in accepted})
        # A row that the call did not meet may be met once an earlier one has acted.
        differs = self._still_differs
        rows = [row for row in self._pending if differs(row, changed) or not differs(row, call)]
        outputs = self.lower(changed, inputs, rows)
        self._went_on = True
        return _as_returned(changed, outputs)

    def lower(
        self,
        call: Call,
        inputs: Mapping[str, Value],
        rows: Sequence[Row],
        detour: Detour | None = None,
    ) -> dict[str, Any]:
        """The outputs by kernel name, after the rewrites of those of `rows` that it meets."""
        rows = list(itertools.dropwhile(lambda row: not self._still_differs(row, call), rows))
        step: Row | Substitute | Detour
        if rows or detour:
            step = detour or rows[0]
        elif self._lacks(call):
            if call.op not in substitutes():
                raise NoRewriteError(f"oprun has nothing to put in the place of {call.op}")
            step = substitutes()[call.op]
        else:
            return self._emit(call, dict(inputs))[1]
        if step.rewrite is None:
            assert isinstance(step, Row)
            raise NoRewriteError(f"{step.id} has no rewrite: {why_no_rewrite(step)}")
        outer = vars(self).copy()
        self._call, self.inputs, self._pending = call, gather(inputs), rows[1:]
        self._went_on = False
        self.used.append(step)
        tensors = call.signature.to_kernel(
            {n: x for n, x in self.inputs.items() if n in call.signature.inputs}
        )
        for name in call.kernel.lists:
            if isinstance(tensors.get(name), Value):
                tensors[name] = [tensors[name]]
        returned = call.kernel.by_output(call.invoke(step.rewrite, g=self, **tensors))
        for row in () if self._went_on else self._pending:
            is_settled = row.rewrite in (step.rewrite, same_form)
            if not (is_settled or self._is_left_to_substitute(row, call)):
                raise NoRewriteError(f"it meets both {rows[0].id} and {row.id}")
        vars(self).update(outer)
        return returned

    def _still_differs(self, row: Row, call: Call) -> bool:
        if row.applies(call) is Applies.NO or self._is_left_to_substitute(row, call):
            return False
        return self._old.behaviour(row, call) != self._new.behaviour(row, call)

    def _is_left_to_substitute(self, row: Row, call: Call) -> bool:
        after = self._new.behaviour(row, call)
        return not row.rewrite and after is not None and after.effect is Effect.LACKS

    def _emit(self, call: Call, inputs: dict[str, Value]) -> tuple[Call, dict[str, Any]]:
        if self._lacks(call):
            return call, self.lower(call, inputs, ())
        call = completed(call, self.new)
        try:
            metas = foresee(call, self.new, self._new.stand_ins())
        except NoResultError as error:
            why = f"Paddle {self.new} {error.effect.value} ({error.row})"
            raise NoRewriteError(f"its rewrite needs {call.op}, and {why}") from None
        except (InputError, UnknownError) as error:
            raise NoRewriteError(f"its rewrite needs {call.op}, but {error}") from None
        outputs = {name: Value(self, meta) for name, meta in metas.items()}
        self.nodes.append(Node(call, inputs, call.signature.to_legacy(outputs)))
        return call, gather(outputs)


def same_form(g: Graph) -> Any:
    """The rewrite where only a shape or a dtype differs: `rewritten` restores those anyway."""
    return g.again()


def why_no_rewrite(row: Row) -> str:
    return (row.no_rewrite or "none has been written").removesuffix(".")


@functools.cache
def substitutes() -> dict[str, Substitute]:
    groups = (group for _, group in catalog.declared("SUBSTITUTES"))
    return {op: each for group in groups for each in group for op in each.ops}


@functools.cache
def detours() -> list[Detour]:
    return [each for _, group in catalog.declared("DETOURS") for each in group]


@functools.cache
def _graph_class() -> Any:
    return next(found for _, found in catalog.declared("GRAPH"))


def _split(given: Mapping[str, Any]) -> tuple[dict[str, Value], dict[str, Any]]:
    def is_input(x: Any) -> bool:
        return isinstance(x[0] if isinstance(x, list) and x else x, Value)

    attrs = {name: x for name, x in given.items() if x is not None and not is_input(x)}
    return flatten({name: x for name, x in given.items() if is_input(x)}), attrs


def _as_returned(call: Call, outputs: dict[str, Any]) -> Any:
    return outputs if len(call.kernel.outputs) > 1 else outputs[call.kernel.outputs[0]]


def completed(call: Call, release: str) -> Call:
    """With every attribute that the release has a default for, as its own exporter writes an op."""
    signature = call.signature
    if (declared := signature.forward.get(release)) is None:
        return call
    given = {**declared.defaults, **call.attrs}
    attrs = {name: x for name, x in given.items() if name not in by_slot(call.inputs)}
    for name, attr_type, _ in signature.read_attrs.values():
        if attr_type is AttrType.DTYPE and name in attrs:
            attrs[name] = attributes.stored(attrs[name], attr_type)
    return call.replace(attrs=attrs)


class Rewritten(NamedTuple):
    nodes: list[Node]
    inputs: dict[str, Value]
    """By the names that they have in the call."""
    outputs: dict[str, Value]
    """By kernel name. Each is the output of a node, and no two are the same."""
    used: list[Row | Substitute | Detour]


def is_lacking(call: Call, release: str) -> bool:
    declared = call.signature.declared.get(release)
    return declared is None or not declared.dtypes


def rewritten(
    call: Call,
    rows: Sequence[Row],
    old: Release,
    new: Release,
    *,
    wanted: Collection[str] | None = None,
    lacks: Callable[[Call], bool] = lambda call: False,
    detour: Detour | None = None,
) -> Rewritten:
    """A call of `Meta`s that meets these rows. Raises `NoRewriteError`.

    `wanted` are the outputs that are read, by kernel name. `lacks` rules out further ops.
    """
    graph = _graph_class()(old, new, lambda call: is_lacking(call, new.measured) or lacks(call))
    inputs = {name: Value(graph, x) for name, x in call.inputs.items()}
    try:
        before = foresee(call, old.measured, old.stand_ins())
    except (InputError, NoResultError, UnknownError):
        before = {}
    try:
        found = flatten(graph.lower(call, inputs, rows, detour))
    except (InputError, UnknownError) as error:
        raise NoRewriteError(str(error)) from None
    outputs: dict[str, Value] = {}
    for name in before or found:
        is_wanted = wanted is None or slot_of(name) in wanted
        if name not in found:
            if is_wanted:
                slot = call.signature.legacy_names[slot_of(name)]
                raise NoRewriteError(f"its rewrite does not give {slot}")
            continue
        row = _shape_in_doubt(call, rows, old) if is_wanted and before else None
        if row and (row.rewrite is same_form or not fits(found[name].shape, before[name].shape)):
            raise NoRewriteError(f"an open size decides whether {row.id} changes its shape")
        x = graph.conform(found[name], before[name]) if is_wanted and before else found[name]
        is_taken = x in inputs.values() or x in outputs.values()
        outputs[name] = graph.copy(x) if is_taken else x
    return Rewritten(_needed(graph.nodes, outputs.values()), inputs, outputs, graph.used)


def _shape_in_doubt(call: Call, rows: Sequence[Row], old: Release) -> Row | None:
    """A row that may reshape an output. `foresee` leaves it out, so its shapes may be wrong."""
    unsure = (row for row in rows if row.applies(call) is Applies.DEPENDS_ON_SIZE)
    return next((row for row in unsure if (b := old.behaviour(row, call)) and b.shaped), None)


def _needed(nodes: list[Node], outputs: Iterable[Value]) -> list[Node]:
    """A rewrite may work out what it then has no use for."""
    read, kept = set(outputs), []
    for node in reversed(nodes):
        if not read.isdisjoint(node.outputs.values()):
            kept.append(node)
            read.update(node.inputs.values())
    return kept[::-1]

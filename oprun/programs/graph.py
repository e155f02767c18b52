"""A saved program, whichever format it came in."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from oprun.core.tensors import OPEN, DType, Shape

MAX_BYTES = 256 << 20
MAX_OPS = 1_000_000
MAX_VARIABLES = 4_000_000
MAX_BLOCKS = 100_000
MAX_DECLARED_RANK = 32
MAX_DEPTH = 64
"""Of blocks inside blocks."""


class DamagedError(Exception):
    """The file is not a whole, well-formed program. The text says what is wrong with it."""


class OversizedError(Exception):
    """The program is beyond a limit. The text says which."""


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    shape: Shape | None = None
    """`OPEN` where a size is left to run time; None for anything but a dense tensor."""
    dtype: DType | None = None
    persistable: bool = False
    lod_level: int = 0
    """How many levels of sequences its rows are grouped into."""
    is_list: bool = False
    """Whether it holds a list of tensors: a tensor array, or one of PIR's vectors."""
    parts: "tuple[Variable, ...] | None" = None
    """Those of a vector."""
    stored: Any = field(default=None, repr=False)
    """The message that it was read from, which may hold more than oprun knows of."""

    @property
    def is_weight(self) -> bool:
        return self.persistable and self.shape is not None


class Attribute(NamedTuple):
    kind: str
    """A key of `schema.ATTRIBUTE_KINDS`; for PIR, the name of the type."""
    value: Any
    """For the kinds `variable` and `variables`, always a tuple of `Variable`."""


Slots = Mapping[str, tuple[Variable, ...]]


@dataclass(frozen=True, eq=False)
class Op:
    """PIR has no slot names, so there each operand and result is a slot named by its position."""

    type: str
    block: int
    index: int
    inputs: Slots
    outputs: Slots
    attrs: Mapping[str, Attribute]
    bodies: "tuple[Block, ...]" = ()
    is_pir: bool = False
    stored: Any = field(default=None, repr=False)

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attrs[name].value if name in self.attrs else default

    @functools.cached_property
    def held_attrs(self) -> Slots:
        """The attributes whose values arrive in variables."""
        return {
            name: value for name, (kind, value) in self.attrs.items() if kind.startswith("variable")
        }

    @functools.cached_property
    def reads(self) -> list[Variable]:
        return [v for slot in (*self.inputs.values(), *self.held_attrs.values()) for v in slot]

    @functools.cached_property
    def writes(self) -> list[Variable]:
        return [variable for slot in self.outputs.values() for variable in slot]

    @property
    def place(self) -> str:
        """Its number, after that of its block if it is in a body."""
        return f"{self.block}.{self.index}" if self.block else str(self.index)

    @property
    def label(self) -> str:
        """Where the op stands, and the name of what it computes: `#9 pool2d_1.tmp_0`."""
        named = self.outputs.get("Out") or self.outputs.get("Y") or self.writes
        return f"#{self.place} {named[0].name}" if named else f"#{self.place}"


@dataclass(eq=False)
class Block:
    number: int
    parent: int = -1
    ops: list[Op] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    """Those that it declares. In PIR, its arguments and its ops' results."""
    arguments: tuple[Variable, ...] = ()
    stored: Any = field(default=None, repr=False)

    def walk(self) -> Iterator[Op]:
        """In the order that they run: a body comes before the op that owns it."""
        for op in self.ops:
            for body in op.bodies:
                yield from body.walk()
            yield op


@dataclass(eq=False)
class Program:
    path: Path
    is_pir: bool
    writer: str | None = None
    """The release that saved it, if the file says."""
    pir_version: int = 0
    blocks: list[Block] = field(default_factory=list)
    """By number. The first is the one that runs."""
    inputs: dict[str, Variable] = field(default_factory=dict)
    outputs: list[Variable] = field(default_factory=list)
    weights: list[Variable] = field(default_factory=list)
    """By name, which is their order in the file that holds them all."""
    encoded: bytes = field(default=b"", repr=False)
    """The file as it was read."""

    @property
    def roots(self) -> list[Block]:
        """The first block, and any other that no op owns."""
        owned = {body for block in self.blocks for op in block.ops for body in op.bodies}
        return [block for block in self.blocks if block not in owned]

    @functools.cached_property
    def ops(self) -> list[Op]:
        """Of all blocks, in the order that they run. After a change, make another `Program`."""
        return [op for block in self.roots for op in block.walk()]


def require_at_most(most: int, count: int, what: str) -> None:
    if count > most:
        raise OversizedError(f"it has more than {most:,} {what}")


def require_depth(depth: int) -> None:
    require_at_most(MAX_DEPTH, depth, "levels of nested blocks")


def declared_shape(sizes: Sequence[int]) -> Shape:
    require_at_most(MAX_DECLARED_RANK, len(sizes), "dimensions in a variable")
    return tuple(OPEN if size < 0 else size for size in sizes)

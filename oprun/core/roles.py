"""How mappings/ speaks of the ops of saved programs, beyond their kernels and rules.

A module there lists these as `PLUMBING`, `TRAITS`, `OPERANDS` and `COUNTERPARTS`. In PIR, a slot's
name is its position: "0", "1".
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, Protocol

from oprun.core.tensors import Array


class Role(enum.Enum):
    FEED = "stands for the input that it writes"
    FETCH = "marks what it reads as an output"
    PARAMETER = "stands for the weight that it writes"
    BRANCH = "runs its first body if `holds`, else any second; it gives what the body yields"
    LOOP = "runs its body while `holds`"
    """If the body yields, it gives the next condition and then the values for its own arguments.
    Those start as the op's operands after the condition, and end as the op's results."""
    YIELD = "ends a body, and hands what it reads to the body's owner"
    CARRY = "gives what `carry` returns"


class Operands(Protocol):
    """What an op of plumbing is given. A value is a tensor, or a Python list of tensors.

    Tensors are opaque. Without data, a method may raise `UnknownError`.
    """

    def attr(self, name: str, default: Any = None) -> Any: ...

    def values(self, *slots: str) -> list[Any]:
        """One for each variable in these slots, or in all of them."""

    def items(self, slot: str) -> list[Any]:
        """The list that one variable holds. For an output's slot, what it held so far."""

    def number(self, slot: str) -> int:
        """The only entry of a tensor."""

    def array(self, tensor: Any) -> Array: ...


@dataclass(frozen=True)
class Plumbing:
    """Ops that hand values on and compute nothing, alike on every release that has them."""

    ops: tuple[str, ...]
    role: Role
    _: KW_ONLY
    holds: Callable[[Operands], bool] | None = None
    carry: Callable[[Operands], Sequence[Any]] | None = None
    """A value for each variable that the op writes, in the order of `carried_to`."""
    among: tuple[str, ...] = ()
    """The slots whose tensors come out, for when `carry` cannot tell which of them do."""
    joins: bool = False
    """Whether it makes one tensor of those in a list, so that their shapes matter."""
    column: str = "col"
    """The attribute that orders feeds or fetches."""
    condition: str = ""
    """The slot that a loop's body overwrites to end it, if the body does not yield."""
    on_lists: bool = False
    """Whether this holds only where the op reads a tensor array, since it has a kernel too."""


class Trait(enum.Enum):
    RANDOM = "gives another result on each run"
    REACHES_OUTSIDE = "uses files, the network or code from outside the program"
    STEERS = "chooses a branch, whose variables alone hold anything"
    IN_PLACE = "leaves its first result in an operand too"
    MISDECLARED = "was saved with output sizes that a run need not have"
    DROPS_LOD = "gives its result none of its input's sequence offsets"


class Marked(NamedTuple):
    trait: Trait
    ops: str
    """A regular expression."""
    unless: str | None = None
    """An attribute that takes the trait away."""
    given: tuple[str, ...] = ()
    """Input slots, one of which it takes."""
    releases: tuple[str, ...] = ()
    """Those on which it has the trait, if not all."""
    operand: str = "0"
    """The one that work in place overwrites."""


class Takes(enum.Enum):
    ANY = "any number"
    PASSED_ON = "any number, which comes out again, so that later ops decide"
    SIGNED = "any number, and the sign decides how it is rounded"
    HALVES = "any number, and exact halves are its edge"
    NONZERO = "a divisor"
    POSITIVE = "only numbers above 0"
    INDEX = "0 up to a size"
    SORTED = "indices that never fall"
    SHAPE_ONLY = "anything, since no value is read"
    UNKNOWN = "perhaps an index, a size or a flag"


class Operand(NamedTuple):
    """What an op can take in one input."""

    takes: Takes
    size_of: str | None = None
    """For an index, the input that it points into, or the attribute that holds the size."""
    axis: int | str = 0
    """Of that input, or the attribute that names it."""
    factor: str | None = None
    """For what is passed on, the attribute by which it is multiplied."""
    offset: str | None = None
    """And the attribute that is added to it."""
    is_bias: bool = False
    """Whether a vector of weights there is added to something."""


@dataclass(frozen=True)
class Counterpart:
    """The legacy op that does a PIR op's work, where Paddle's own table does not say it all."""

    name: str
    """Without `pd_op.`, and without the mark for working in place."""
    op: str = ""
    _: KW_ONLY
    renames: Mapping[str, str] = field(default_factory=dict)
    """From the names of PIR's operands, attributes and results to the legacy ones."""
    derive: Callable[..., Mapping[str, Any]] | None = None
    """Further legacy attributes, from the legacy inputs and attributes that it names."""
    ignored: tuple[str, ...] = ()
    """Operands and attributes that have no bearing on the results."""
    converts: bool = False
    """Whether the legacy op's results are then cast to the dtypes that the file declares."""

"""What the rows of several shape and indexing ops ask of a call."""

from collections.abc import Callable, Iterable, Mapping

from oprun.core.call import Call
from oprun.core.declaration import RELEASES
from oprun.core.slots import slot_of
from oprun.core.tensors import INT64, OPEN, Tensor
from oprun.releases.rows import Maybe, any_of


def has_zero(sizes: Iterable[int]) -> Maybe:
    return any_of(None if size is OPEN else size == 0 for size in sizes)


def is_built(call: Call) -> bool:
    """Paddle checks some things only as it adds an op to a program, which loading does not do."""
    return call.writes is None


def holder(call: Call, attr: str) -> str | None:
    """The slot whose tensors overrule a legacy attribute."""
    given = set(map(slot_of, call.inputs))
    return next((slot for slot in call.signature.held.get(attr, ()) if slot in given), None)


def tensors_in(call: Call, *slots: str | None) -> list[Tensor]:
    return [x for name, x in call.inputs.items() if slot_of(name) in slots]


def holds_int64_in(call: Call) -> bool:
    """In a slot that is read."""
    read = (holder(call, attr) for attr in call.signature.held)
    return any(x.dtype == INT64 for x in tensors_in(call, *read))


def without(call: Call, *names: str) -> Call:
    """Without these legacy attributes and slots."""
    return call.replace(
        inputs={name: x for name, x in call.inputs.items() if slot_of(name) not in names},
        attrs={name: value for name, value in call.attrs.items() if name not in names},
    )


def lists_a_scalar(call: Call) -> bool:
    slots = (holder(call, attr) for attr in call.signature.held)
    listed = [slot for slot in slots if slot in call.signature.lists]
    return any(x.shape != (1,) for x in tensors_in(call, *listed))


def exceeds(
    limits: Mapping[str, tuple[int, ...]], release: str, rank: Callable[[Call], int]
) -> Callable[[Call], bool]:
    """`limits` has each kernel's highest rank on each release."""
    return lambda call: rank(call) > limits[call.kernel.name][RELEASES.index(release)]

"""What keeps Paddle 3 from translating an op of a ProgramDesc to PIR."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from oprun import catalog

from . import roles
from .graph import Attribute, Op


class Needs(NamedTuple):
    """Of one op on one release. mappings/measured/pir_needs.json has them."""

    lacks_form: bool = False
    attrs: Mapping[str, Any] = {}
    """Those that must be there although they have a default, each with its kind and that."""
    outputs: tuple[str, ...] = ()


class Gap(NamedTuple):
    lacks_form: bool
    """Whether PIR has no op for it."""
    attrs: Mapping[str, Attribute]
    """Those that it lacks, at the release's defaults."""
    outputs: tuple[str, ...]
    """The slots that it lacks."""


@functools.lru_cache(maxsize=4096)
def _needs(op_type: str, release: str) -> Needs:
    return Needs(**catalog.by_release("pir_needs", op_type).get(release, {}))


def gap(op: Op, release: str) -> Gap | None:
    """None if nothing is known to be in the way. `release` is a measured one of Paddle 3.

    Whether the release has the legacy op at all is for `obstacles.obstacle` to say.
    """
    if op.is_pir:
        return None
    needs = _needs(op.type, release)
    if roles.plumbing(op) or needs.lacks_form:
        return Gap(True, {}, ()) if needs.lacks_form else None
    attrs = {
        name: Attribute(kind, tuple(value) if isinstance(value, list) else value)
        for name, (kind, value) in needs.attrs.items()
        if name not in op.attrs and not _is_held(op, name)
    }
    outputs = tuple(slot for slot in needs.outputs if slot not in op.outputs)
    return Gap(False, attrs, outputs) if attrs or outputs else None


def _is_held(op: Op, attr: str) -> bool:
    """Whether a tensor stands in for it."""
    holders = catalog.signature(op.type).held.get(attr, ()) if op.type in catalog.rules() else ()
    return any(op.inputs.get(slot) for slot in holders)

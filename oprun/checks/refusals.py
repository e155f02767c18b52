"""A slip in a case is refused too, and must not pass for the refusal that the case is about."""

import re

from oprun.cases import Case
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.slots import slot_of

_ABSENCE = re.compile(
    r"requir|missing|absent|lack|without|omit|left out|need|\bno\b|(not|must be) (given|set)",
    re.IGNORECASE,
)


def require_well_formed(case: Case) -> None:
    """Only a case whose `error` says that something is missing may leave it out."""
    call = case.call
    signature = call.signature
    signature.require_known_inputs(call.inputs)
    signature.require_known_attrs(call.attrs)
    if not call.inputs and signature.inputs:
        raise InputError(f"the case has no input file; add {signature.inputs[0]}.npy")
    if not case.error:
        raise InputError("error is empty; say why the call must be refused, or remove the line")
    missed = _missed_inputs(call)
    if missed and not any(_says_missing(case.error, slot) for slot in missed):
        raise InputError(
            f"{missed[0]}.npy is missing, so the call would be refused for that; put it back, "
            f'or write error = "{missed[0]} is required"'
        )
    for attr in () if _ABSENCE.search(case.error) else signature.attrs:
        if attr.default is None and attr.name not in call.attrs and not _is_held(call, attr.name):
            raise InputError(
                f"the attribute {attr.name} is missing, so the call would be refused for that; "
                f'set it, or write error = "{attr.name} is required"'
            )


def _is_held(call: Call, attr: str) -> bool:
    return not set(call.signature.held.get(attr, ())).isdisjoint(map(slot_of, call.inputs))


def _missed_inputs(call: Call) -> list[str]:
    """Those that every call needs, or else the optional ones that this call needs."""
    absent = [slot for slot in call.signature.inputs if slot not in map(slot_of, call.inputs)]
    required = [slot for slot in absent if slot in call.signature.required_inputs]
    return required or [slot for slot in absent if _says_missing(str(call.refusal), slot)]


def _says_missing(text: str, slot: str) -> bool:
    return slot in re.findall(r"[\w@]+", text) and bool(_ABSENCE.search(text))

"""A slip in a case is refused too, and must not pass for the refusal that the case is about."""

import re

from oprun import catalog
from oprun.cases import Case
from oprun.errors import InputError
from oprun.mapping import Rule

_ABSENCE = re.compile(
    r"requir|missing|absent|lack|without|omit|left out|need|\bno\b|(not|must be) (given|set)",
    re.IGNORECASE,
)


def require_well_formed(case: Case) -> None:
    """Only a case whose `error` says that something is missing may leave it out."""
    call = case.call
    rule = catalog.rule(call.op, call.inputs)
    rule.require_known_inputs(call.inputs)
    rule.require_known_attrs(call.attrs)
    if not call.inputs:
        raise InputError(f"the case has no input file; add {rule.inputs[0]}.npy")
    if not case.error:
        raise InputError("error is empty; say why the call must be refused, or remove the line")
    missed = _missed_inputs(case, rule)
    if missed and not any(_says_missing(case.error, slot) for slot in missed):
        raise InputError(
            f"{missed[0]}.npy is missing, so the call would be refused for that; put it back, "
            f'or write error = "{missed[0]} is required"'
        )
    for attr in () if _ABSENCE.search(case.error) else rule.attrs:
        if attr.default is None and attr.name not in call.attrs:
            raise InputError(
                f"the attribute {attr.name} is missing, so the call would be refused for that; "
                f'set it, or write error = "{attr.name} is required"'
            )


def _missed_inputs(case: Case, rule: Rule) -> list[str]:
    """Those that every call needs, or else the optional ones that this call needs."""
    absent = [slot for slot in rule.inputs if slot not in case.call.inputs]
    optional = catalog.kernels()[rule.kernel].optional
    required = [slot for slot in absent if rule.kernel_names[slot] not in optional]
    if absent and not required:
        try:
            catalog.translate(case.call)
        except InputError as error:
            return [slot for slot in absent if _says_missing(str(error), slot)]
    return required


def _says_missing(text: str, slot: str) -> bool:
    return slot in re.findall(r"[\w@]+", text) and bool(_ABSENCE.search(text))

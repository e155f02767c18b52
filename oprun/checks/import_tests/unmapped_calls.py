"""A test's call of an op that goes to Paddle as it is written."""

from collections.abc import Mapping
from typing import Any

from oprun.core import attributes
from oprun.core.attributes import AttrType
from oprun.core.call import Call
from oprun.core.errors import InputError
from oprun.core.slots import slot_of
from oprun.core.tensors import Array
from oprun.programs import jobs
from oprun.programs.formats.schema import ATTRIBUTE_KINDS

_TYPES = {
    "bool": AttrType.BOOL,
    "int32": AttrType.INT,
    "int64": AttrType.LONG,
    "float32": AttrType.DOUBLE,  # the program rounds it, and the case stays readable
    "float64": AttrType.DOUBLE,
    "string": AttrType.STRING,
    "scalar": AttrType.SCALAR,
}


def as_tested(check: Mapping[str, Any], inputs: Mapping[str, Array]) -> Call:
    """A lent Paddle knows the op's slots and types. Otherwise the test's values have to tell."""
    writes, kinds, attrs = list(check["outputs"]), {}, dict(check["attrs"])
    if declared := check["declared"]:
        inputs = {name: x for name, x in inputs.items() if slot_of(name) in declared["inputs"]}
        writes = [name for name in writes if slot_of(name) in declared["outputs"]]
        needed = (slot for slot, is_needed in declared["outputs"].items() if is_needed)
        writes += [slot for slot in needed if slot not in map(slot_of, writes)]
        kinds = {name: list(ATTRIBUTE_KINDS)[number] for name, number in declared["attrs"].items()}
    kinds = {name: kinds.get(name) or _kind(value) for name, value in storable(attrs).items()}
    for name, kind in kinds.items():
        if (element := _TYPES.get(kind.removesuffix("s"))) is None:
            raise InputError(f"attribute {name} is a {kind}, which a case cannot hold")
        attr_type = AttrType(element.value + "s" * kind.endswith("s"))
        attrs[name] = attributes.convert(name, attrs[name], attr_type)
    lod = {name: lod for name, lod in check["lod"].items() if name in inputs and lod}
    call = Call(check["op"], inputs, attrs, None, lod, writes, attr_kinds=kinds)
    jobs.alone(call, writes)
    return call


def storable(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    for name, value in attrs.items():
        if not all(isinstance(each, int | float | str) for each in _entries(value)):
            raise InputError(f"attribute {name} is neither a number, a string nor a list of those")
    return attrs


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _kind(value: Any) -> str:
    entries = _entries(value)
    types = set(map(type, entries))
    if str in types:
        kind = "string"
    elif float in types:
        kind = "float32"
    elif types == {bool}:
        kind = "bool"
    else:
        kind = "int32" if all(-(2**31) <= each < 2**31 for each in entries) else "int64"
    return kind + "s" * isinstance(value, list)

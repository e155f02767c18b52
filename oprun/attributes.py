"""Attribute values: from Python or TOML, and as people type them."""

import reprlib
from typing import Any

import numpy as np

from oprun.errors import InputError
from oprun.kernel import AttrType

_EXPECTED = {
    AttrType.BOOL: "true or false",
    AttrType.INT: "a 32-bit integer",
    AttrType.INTS: "a list of 32-bit integers",
    AttrType.FLOAT: "a number",
    AttrType.STRING: "a string",
}


def convert(name: str, value: Any, attr_type: AttrType) -> Any:
    """`value` as a kernel takes it: hashable, and a float rounded to float32."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if attr_type is AttrType.INTS:
        if isinstance(value, list | tuple) and all(map(_is_int32, value)):
            return tuple(map(int, value))
    elif attr_type is AttrType.STRING:
        if isinstance(value, str):
            return value
    elif attr_type is AttrType.INT:
        if _is_int32(value):
            return int(value)
    elif attr_type is AttrType.BOOL:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
    elif isinstance(value, float) or (type(value) is int and value.bit_length() < 1000):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    raise InputError(f"attribute {name} must be {_EXPECTED[attr_type]}, not {reprlib.repr(value)}")


def _is_int32(value: Any) -> bool:
    return (type(value) is int or isinstance(value, np.integer)) and -(2**31) <= int(value) < 2**31


def parse(text: str, attr_type: AttrType) -> Any:
    """The value that `text` spells. Text that spells none is returned for `convert` to refuse."""
    bare = text.strip().strip("'\"")
    try:
        if attr_type is AttrType.INTS:
            entries = bare.strip("[]() ").removesuffix(",")
            return [int(entry) for entry in entries.split("," if "," in entries else None)]
        if attr_type is AttrType.INT:
            return int(bare)
        if attr_type is AttrType.FLOAT:
            return float(bare)
    except ValueError:
        return text
    if attr_type is AttrType.BOOL:
        return {"true": True, "1": True, "false": False, "0": False}.get(bare.lower(), text)
    return bare

"""Attribute values: from Python or TOML, as people type them, and held in tensors."""

import enum
import math
import reprlib
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from oprun.core.errors import InputError
from oprun.core.tensors import INDICES, OPEN, DType, Tensor, dtypes, entries

DTYPE_CODES: dict[int, DType] = {
    **dict(enumerate(dtypes("bool int16 int32 int64 float16 float32 float64"))),
    **dict(enumerate(dtypes("uint8 int8 bfloat16 complex64 complex128"), start=20)),
}
"""How an attribute names a dtype. -1 names none."""
NAMEABLE = tuple(DTYPE_CODES.values())
_CODES = {dtype.name: code for code, dtype in DTYPE_CODES.items()}


class AttrType(enum.Enum):
    BOOL = "bool"
    BOOLS = "bools"
    INT = "int"
    INTS = "ints"
    LONG = "int64"
    LONGS = "int64s"
    FLOAT = "float32"
    FLOATS = "float32s"
    DOUBLE = "float64"
    DOUBLES = "float64s"
    SCALAR = "scalar"
    SCALARS = "scalars"
    STRING = "string"
    STRINGS = "strings"
    DTYPE = "dtype"

    @property
    def is_list(self) -> bool:
        return self.value.endswith("s")

    @property
    def element(self) -> "AttrType":
        return AttrType(self.value.removesuffix("s"))

    @property
    def is_integer(self) -> bool:
        return self.element in (AttrType.INT, AttrType.LONG)


# How a reference declares an attribute, besides `bool`, `int`, `float` (32 bits), `str`, `DType`.
Bools: TypeAlias = Annotated[tuple[bool, ...], AttrType.BOOLS]
Ints: TypeAlias = Annotated[tuple[int, ...], AttrType.INTS]
Long: TypeAlias = Annotated[int, AttrType.LONG]
Longs: TypeAlias = Annotated[tuple[int, ...], AttrType.LONGS]
Floats: TypeAlias = Annotated[tuple[float, ...], AttrType.FLOATS]
Double: TypeAlias = Annotated[float, AttrType.DOUBLE]
Doubles: TypeAlias = Annotated[tuple[float, ...], AttrType.DOUBLES]
Scalar: TypeAlias = Annotated[float, AttrType.SCALAR]
Scalars: TypeAlias = Annotated[tuple[float, ...], AttrType.SCALARS]
Strings: TypeAlias = Annotated[tuple[str, ...], AttrType.STRINGS]

_EXPECTED = {
    AttrType.BOOL: ("true or false", "true and false"),
    AttrType.INT: ("a 32-bit integer", "32-bit integers"),
    AttrType.LONG: ("a 64-bit integer", "64-bit integers"),
    AttrType.STRING: ("a string", "strings"),
    AttrType.DTYPE: ("a dtype, such as float32 or its number 5", ""),
}


def convert(name: str, value: Any, attr_type: AttrType) -> Any:
    """`value` as a kernel takes it: hashable, and rounded as Paddle stores it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    element = attr_type.element
    try:
        if not attr_type.is_list:
            return _converted(value, element)
        if isinstance(value, list | tuple):
            return tuple(_converted(each, element) for each in value)
    except ValueError:
        pass
    one, several = _EXPECTED.get(element, ("a number", "numbers"))
    expected = f"a list of {several}" if attr_type.is_list else one
    raise InputError(f"attribute {name} must be {expected}, not {reprlib.repr(value)}")


def _converted(value: Any, element: AttrType) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    is_number = isinstance(value, float) or (type(value) is int and value.bit_length() < 1000)
    if value is OPEN or (element is AttrType.STRING and isinstance(value, str)):
        return value
    if element.is_integer and type(value) is int:
        limit = 2**31 if element is AttrType.INT else 2**63
        if -limit <= value < limit:
            return value
    if element is AttrType.BOOL and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if element is AttrType.FLOAT and is_number:
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    if element is AttrType.DOUBLE and is_number:
        return float(value)
    if element is AttrType.SCALAR and (is_number or isinstance(value, bool)):
        return value
    if element is AttrType.DTYPE:
        code = value if type(value) is int else _CODES.get(str(value))
        if code == -1 or code in DTYPE_CODES:
            return DTYPE_CODES.get(code)
    raise ValueError


def stored(value: Any, attr_type: AttrType) -> Any:
    """A converted value as Paddle's op takes it."""
    if attr_type is AttrType.DTYPE and not isinstance(value, int):
        return -1 if value is None else _CODES[str(value)]
    return value


def read(slot: str, tensors: Sequence[Tensor], attr_type: AttrType) -> Any:
    """The value that tensors hold in an attribute's place."""
    numbers = [number for tensor in tensors for number in entries(tensor)]
    if len(tensors) > 1 and len(numbers) != len(tensors):
        raise InputError(f"each tensor of the list {slot} must hold one number")
    if any(isinstance(number, complex) for number in numbers):
        raise InputError(f"input {slot} must hold real numbers")
    if attr_type.is_integer and attr_type.is_list and any(x.dtype not in INDICES for x in tensors):
        raise InputError(f"input {slot} must be int32 or int64")
    if attr_type.is_integer:
        if not all(map(math.isfinite, numbers)):
            raise InputError(f"input {slot} must hold whole numbers")
        numbers = [number if number is OPEN else int(number) for number in numbers]
    if attr_type.is_list:
        return tuple(numbers)
    if len(numbers) != 1:
        raise InputError(f"input {slot} must hold one number, not {len(numbers)}")
    return numbers[0]


def has_open(value: Any) -> bool:
    # `in` would not do: a float's own comparison takes OPEN for -1.0.
    return any(each is OPEN for each in value) if isinstance(value, tuple) else value is OPEN


def parse(text: str, attr_type: AttrType) -> Any:
    """The value that `text` spells. Text that spells none is returned for `convert` to refuse."""
    bare = text.strip().strip("'\"")
    try:
        if not attr_type.is_list:
            return _parsed(bare, attr_type)
        listed = bare.strip("[]() ").removesuffix(",")
        words = listed.split("," if "," in listed else None)
        return [_parsed(word.strip().strip("'\""), attr_type.element) for word in words]
    except (ValueError, KeyError):
        return text


def _parsed(word: str, element: AttrType) -> Any:
    is_whole = word.removeprefix("-").isdecimal()
    if element is AttrType.BOOL:
        return {"true": True, "1": True, "false": False, "0": False}[word.lower()]
    if element.is_integer or (is_whole and element in (AttrType.SCALAR, AttrType.DTYPE)):
        return int(word)
    return word if element in (AttrType.STRING, AttrType.DTYPE) else float(word)

"""Tensors in .npy files."""

from pathlib import Path

import numpy as np

from oprun.errors import InputError
from oprun.tensors import BFLOAT16, Array


def load(path: Path, *, bfloat16: bool = False) -> Array:
    try:
        with path.open("rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} is not a .npy file of numbers: {error}") from None
    return array.view(BFLOAT16) if bfloat16 else array


def write(path: Path, array: Array) -> None:
    """bfloat16 is stored as its bits in uint16, as Paddle does."""
    with path.open("wb") as file:
        np.save(file, array.view(np.uint16) if array.dtype == BFLOAT16 else array)

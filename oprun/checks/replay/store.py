"""The tensors of a whole run, kept on disk because together they may outgrow the memory."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from oprun.core.errors import InputError
from oprun.core.slots import Lod
from oprun.core.tensors import BFLOAT16
from oprun.files import npy
from oprun.programs.jobs import Tensor


class NoRoomError(InputError):
    """The temporary folder cannot take the tensors, which says nothing about the model."""


class TensorStore(Mapping[int, Tensor]):
    """By column. Its temporary folder lasts as long as the `with` block."""

    def __enter__(self) -> Self:
        self._kept: dict[int, tuple[Lod, bool]] = {}
        with needing_room():
            self._folder = tempfile.TemporaryDirectory(prefix="oprun-")
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    @property
    def folder(self) -> Path:
        return Path(self._folder.name)

    def add(self, column: int, tensor: Tensor) -> None:
        with needing_room():
            npy.write(self._file(column), tensor.array)
        self._kept[column] = tensor.lod, tensor.array.dtype == BFLOAT16

    def __getitem__(self, column: int) -> Tensor:
        lod, is_bfloat16 = self._kept[column]
        array = npy.view(self._file(column))
        return Tensor(array.view(BFLOAT16) if is_bfloat16 else array, lod)

    def __contains__(self, column: object) -> bool:
        return column in self._kept

    def __iter__(self) -> Iterator[int]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def _file(self, column: int) -> Path:
        return self.folder / f"{column}.npy"


@contextlib.contextmanager
def needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoRoomError(
            f"cannot keep the model's tensors in {tempfile.tempdir or 'a temporary folder'}: "
            f"{error.strerror}; if that disk is full, set TMPDIR to a larger one, or use a "
            "smaller input"
        ) from None

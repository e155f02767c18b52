"""A `__global__` function, and the instantiations of it that ship."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from oprun.core.tensors import Array, DType
from oprun.cuda.parameters import C_NAMES, CType, LaunchError, Repeated, Struct
from oprun.cuda.source import Source

Argument: TypeAlias = DType | int | str
"""Of a template: a dtype stands for its C++ type, and a string for itself."""

_shared_source = functools.cache(Source)


class Template:
    """Declared at the top of a module in gpu/, where the tests find, compile and run all of it.

    Each keyword lists the values of one template parameter. Every combination of them ships,
    unless `where`, called with the same keywords, turns it down.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        where: Callable[..., bool] | None = None,
        **values: Iterable[Argument],
    ) -> None:
        self.source = _shared_source(path)
        self.name = name
        self._where = where
        self._values = values

    def __call__(self, **arguments: Argument) -> "Instance":
        instance = self.instances.get(self._spell(arguments))
        if instance is None:
            raise LaunchError(f"{self.name} is not declared for {arguments}")
        return instance

    def constant(self, name: str) -> int:
        """A `constexpr int NAME = NUMBER;` of the source, so that Python need not repeat it."""
        return self.source.constant(name)

    @functools.cached_property
    def launch_bound(self) -> int | None:
        return self.source.launch_bound(self.name)

    @functools.cached_property
    def instances(self) -> dict[tuple[str, ...], "Instance"]:
        combinations = (
            dict(zip(self._values, values, strict=True))
            for values in itertools.product(*self._values.values())
        )
        wanted = (self._spell(c) for c in combinations if self._where is None or self._where(**c))
        return {arguments: Instance(self, arguments) for arguments in wanted}

    def _spell(self, arguments: dict[str, Argument]) -> tuple[str, ...]:
        names = self.source.template_parameters(self.name)
        if arguments.keys() != set(names):
            raise LaunchError(f"{self.name} is a template of {names}, not of {list(arguments)}")
        return tuple(_in_cpp(arguments[name]) for name in names)


def _in_cpp(argument: Argument) -> str:
    if isinstance(argument, np.dtype):
        return C_NAMES[argument]
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


class Instance:
    """One instantiation. As a string, it is the C++ expression that names it."""

    def __init__(self, template: Template, arguments: tuple[str, ...]) -> None:
        self.template = template
        self._arguments = arguments

    def __str__(self) -> str:
        return self.template.name + (f"<{', '.join(self._arguments)}>" if self._arguments else "")

    @functools.cached_property
    def parameters(self) -> dict[str, CType]:
        source, name = self.template.source, self.template.name
        bound = dict(zip(source.template_parameters(name), self._arguments, strict=True))
        return source.parameters(name, bound)

    def pack(self, arguments: Sequence[object]) -> tuple[Array, ...]:
        if len(arguments) != len(self.parameters):
            raise LaunchError(
                f"{self} takes {', '.join(self.parameters)}, but got {len(arguments)} arguments"
            )
        packed = []
        for (name, ctype), argument in zip(self.parameters.items(), arguments, strict=True):
            packed.append(np.zeros(1, ctype.dtype))  # a struct's padding too
            try:
                packed[-1][0] = ctype.convert(argument)
            except LaunchError as error:
                raise LaunchError(f"{name} of {self}: {error}") from None
        return tuple(packed)

    def checks(self) -> Iterator[str]:
        """C++ conditions that hold only if `pack` lays arguments out as the kernel reads them."""
        yield f"same<decltype(&{self}), void (*)({', '.join(map(str, self.parameters.values()))})>"
        for ctype in self.parameters.values():
            yield from _layout_checks(ctype)


def _layout_checks(ctype: CType) -> Iterator[str]:
    if isinstance(ctype, Repeated):
        yield from _layout_checks(ctype.item)
    elif isinstance(ctype, Struct):
        yield f"sizeof({ctype}) == {ctype.dtype.itemsize}"
        for name, field in ctype.fields.items():
            yield f"same<decltype({ctype}::{name}), {field}>"
            yield from _layout_checks(field)


def translation_unit(instances: Sequence[Instance]) -> str:
    """What a compiler is given for some instances of one source file."""
    checks = dict.fromkeys(check for instance in instances for check in instance.checks())
    lines = [f'#include "{instances[0].template.source.path.name}"']
    lines += [f'static_assert({check}, "the launch would not fit");' for check in checks]
    return "\n".join(lines) + "\n"

"""A .cu file with its headers, and the declarations that a launch needs from it.

Only plain declarations are understood. Nothing rests on reading them rightly: `Instance.checks`
has the compiler confirm every type and size.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from oprun.core.tensors import accumulator
from oprun.cuda.parameters import C_NAMES, CType, LaunchError, Pointer, Repeated, Scalar, Struct

HEADERS = Path(__file__).parent

_SCALARS = {name: Scalar(dtype) for dtype, name in C_NAMES.items()}
_TEMPLATE = r"(?:template\s*<(?P<template>[^<>]*)>\s*)?"
_KERNEL = re.compile(
    _TEMPLATE + r"__global__\s+void\s+(?:__launch_bounds__\((?P<bounds>[^{;]*?)\)\s*)?"
    r"(?P<name>\w+)\s*\((?P<parameters>[^()]*)\)\s*\{"
)
_DECLARATOR = re.compile(r"(?P<type>.*?)\s*\b(?P<name>\w+)(?:\[(?P<length>\w+)\])?", re.DOTALL)


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.include_folders = (path.parent, HEADERS)

    @functools.cached_property
    def files(self) -> dict[Path, str]:
        """The text of the file and of every header of ours that it reaches."""
        files: dict[Path, str] = {}
        pending = [self.path]
        while pending:
            path = pending.pop().resolve()
            if path not in files:
                files[path] = path.read_text(encoding="utf-8")
                for name in re.findall(r'^#include "(.+)"', files[path], re.MULTILINE):
                    beside = path.parent / name
                    pending.append(beside if beside.exists() else HEADERS / name)
        return files

    @functools.cached_property
    def _code(self) -> str:
        return re.sub(r"//.*|\b__restrict__\b", "", "\n".join(self.files.values()))

    @functools.cached_property
    def kernels(self) -> dict[str, re.Match[str]]:
        return {found["name"]: found for found in _KERNEL.finditer(self._code)}

    def template_parameters(self, kernel: str) -> list[str]:
        return _template_names(self.kernels[kernel])

    def parameters(self, kernel: str, bound: Mapping[str, str]) -> dict[str, CType]:
        """The kernel's parameters, given what its template parameters stand for."""
        return self._declared(_split(self.kernels[kernel]["parameters"]), bound)

    def launch_bound(self, kernel: str) -> int | None:
        """The most threads in a block that its `__launch_bounds__` allow, if it has them."""
        if (bounds := self.kernels[kernel]["bounds"]) is None:
            return None
        threads = bounds.partition(",")[0].strip()
        return int(threads) if threads.isdigit() else self.constant(threads)

    @functools.cached_property
    def _constants(self) -> dict[str, str]:
        return dict(re.findall(r"^constexpr int (\w+) = (\d+);", self._code, re.MULTILINE))

    def constant(self, name: str) -> int:
        if name not in self._constants:
            raise LaunchError(f"{self.path.name} has no `constexpr int {name} = NUMBER;`")
        return int(self._constants[name])

    def _declared(self, declarations: list[str], bound: Mapping[str, str]) -> dict[str, CType]:
        declared: dict[str, CType] = {}
        for declaration in declarations:
            found = _DECLARATOR.fullmatch(declaration)
            if found is None:
                raise LaunchError(f"{self.path.name}: cannot read `{declaration}`")
            ctype = self._type(found["type"], bound)
            if length := bound.get(found["length"], found["length"]):
                ctype = Repeated(ctype, int(length) if length.isdigit() else self.constant(length))
            declared[found["name"]] = ctype
        return declared

    def _type(self, text: str, bound: Mapping[str, str]) -> CType:
        const, text = text.startswith("const "), text.removeprefix("const ").strip()
        if text.endswith("*") and isinstance(target := self._type(text[:-1], bound), Scalar):
            return Pointer(target, const)
        name, _, rest = bound.get(text, text).partition("<")
        if name in _SCALARS:
            return _SCALARS[name]
        arguments = [bound.get(part, part) for part in _split(rest.removesuffix(">"))]
        if name == "Acc":
            return Scalar(accumulator(self._type(arguments[0], bound).dtype))
        return self._struct(name, arguments)

    def _struct(self, name: str, arguments: list[str]) -> Struct:
        # The fields are what comes before the first method.
        pattern = rf"{_TEMPLATE}struct {re.escape(name)}\s*\{{(?P<fields>(?:[^;(){{}}]*;)+)"
        found = re.search(pattern, self._code)
        if found is None:
            raise LaunchError(f"{self.path.name}: a kernel cannot take a `{name}`")
        bound = dict(zip(_template_names(found), arguments, strict=True))
        fields = [field.strip() for field in found["fields"].split(";")[:-1]]
        spelled = f"{name}<{', '.join(arguments)}>" if arguments else name
        return Struct(spelled, self._declared(fields, bound))


def _template_names(declaration: re.Match[str]) -> list[str]:
    return [parameter.split()[-1] for parameter in _split(declaration["template"] or "")]


def _split(text: str) -> list[str]:
    """At the commas that are outside angle brackets."""
    return [part.strip() for part in re.split(r",(?![^<]*>)", text) if part.strip()]

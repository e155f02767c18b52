"""Compiled kernels, kept on disk between runs."""

import contextlib
import hashlib
from pathlib import Path
from typing import NamedTuple

from oprun.core.errors import InputError
from oprun.cuda import nvrtc
from oprun.cuda.template import Instance, translation_unit
from oprun.files.atomic import staged
from oprun.files.cache import cache_folder


class Cubin(NamedTuple):
    symbol: str
    code: bytes


def _path(instance: Instance, arch: str) -> Path:
    texts = instance.template.source.files.values()
    key = repr((translation_unit([instance]), *texts, nvrtc.OPTIONS, nvrtc.version(), arch))
    return cache_folder() / "cuda" / _digest(key.encode()).decode()


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def cached(instance: Instance, arch: str) -> Cubin | None:
    try:
        digest, _, content = _path(instance, arch).read_bytes().partition(b"\n")
    except OSError:
        return None
    symbol, _, code = content.partition(b"\n")
    # The driver takes a cubin without its length, and would read past the end of a cut one.
    return Cubin(symbol.decode(), code) if digest == _digest(content) else None


def build(instance: Instance, arch: str) -> Cubin:
    compiled = nvrtc.compile_instances([instance], arch)
    cubin = Cubin(compiled.symbols[0], compiled.cubin)
    content = cubin.symbol.encode() + b"\n" + cubin.code
    # Without a writable cache, the next run compiles again.
    with contextlib.suppress(InputError, OSError), staged(_path(instance, arch)) as draft:
        draft.write_bytes(_digest(content) + b"\n" + content)
    return cubin

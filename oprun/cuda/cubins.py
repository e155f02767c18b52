"""Compiled kernels, kept on disk between runs."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from oprun.cuda import nvrtc
from oprun.cuda.template import Instance, translation_unit
from oprun.files.cache import cache_folder, read_entry, write_entry


class Cubin(NamedTuple):
    symbol: str
    code: bytes


def _path(instance: Instance, arch: str) -> Path:
    texts = instance.template.source.files.values()
    key = repr((translation_unit([instance]), *texts, nvrtc.OPTIONS, nvrtc.version(), arch))
    return cache_folder() / "cuda" / hashlib.sha256(key.encode()).hexdigest()


def cached(instance: Instance, arch: str) -> Cubin | None:
    if (content := read_entry(_path(instance, arch))) is None:
        return None
    symbol, _, code = content.partition(b"\n")
    return Cubin(symbol.decode(), code)


def build(instance: Instance, arch: str) -> Cubin:
    compiled = nvrtc.compile_instances([instance], arch)
    cubin = Cubin(compiled.symbols[0], compiled.cubin)
    write_entry(_path(instance, arch), cubin.symbol.encode() + b"\n" + cubin.code)
    return cubin

"""Compiles CUDA source with NVRTC, which needs no card.

CuPy's own compile path would add `-ftz=true`, and so flush float32 subnormals to zero.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from cuda import pathfinder
from cupy.cuda import nvrtc

from oprun.core.errors import KernelError
from oprun.cuda.template import Instance, translation_unit

OPTIONS = ("--std=c++17", "--ptxas-options=-v")


class Compiled(NamedTuple):
    cubin: bytes
    symbols: list[str]
    """The name in the cubin of each instance."""
    ptx: str
    log: str
    """Holds each kernel's registers and spills."""


@functools.cache
def version() -> str:
    return ".".join(map(str, nvrtc.getVersion()))


def architectures() -> list[str]:
    """Those that it compiles for, from the oldest."""
    return [f"sm_{number}" for number in nvrtc.getSupportedArchs()]


@functools.cache
def cuda_headers() -> str | None:
    folder: str | None = pathfinder.find_nvidia_header_directory("cudart")
    return folder


def compile_instances(instances: Sequence[Instance], arch: str) -> Compiled:
    """Instances of one source file, for an architecture such as `sm_90`."""
    source = instances[0].template.source
    includes = [f"-I{folder}" for folder in (*source.include_folders, cuda_headers())]
    program = nvrtc.createProgram(translation_unit(instances), "instances.cu", [], [])
    try:
        for instance in instances:
            nvrtc.addNameExpression(program, str(instance))
        nvrtc.compileProgram(program, [*OPTIONS, f"-arch={arch}", *includes])
        symbols = [nvrtc.getLoweredName(program, str(instance)) for instance in instances]
        # CuPy drops the last byte, a zero, as if a string ended there.
        cubin = nvrtc.getCUBIN(program) + b"\0"
        return Compiled(
            cubin, symbols, nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
        )
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise KernelError(f"{source.path.name} does not compile for {arch}: {log}") from None
    finally:
        nvrtc.destroyProgram(program)

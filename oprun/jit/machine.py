"""What the processor that kernels are compiled for can do. Every answer leaves them correct."""

import functools

from numba.core.registry import cpu_target


@functools.cache
def identity() -> tuple[str, str, str]:
    """LLVM's names for the system, the processor and its features."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, processor, features


def is_x86() -> bool:
    return identity()[0].startswith("x86")


def is_arm() -> bool:
    return identity()[0].startswith(("aarch64", "arm64"))


def converts_float16() -> bool:
    """Without an instruction for it, LLVM would call a library that Numba does not link."""
    return is_arm() or "+f16c" in identity()[2]


def register_bytes() -> int:
    features = identity()[2].split(",")
    return 64 if "+avx512bw" in features else 32 if "+avx2" in features else 16

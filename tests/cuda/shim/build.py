"""Builds the shim's libraries on first use, and keeps them in oprun's cache folder."""

import ctypes
import fcntl
import functools
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from cuda import pathfinder

from oprun.cuda.template import translation_unit
from oprun.files.cache import cache_folder

HERE = Path(__file__).parent
COMMON = ["-std=c++17", "-fPIC", "-U_FORTIFY_SOURCE", f"-I{HERE}"]
WATCHED = [
    *("-O1", "-fno-strict-aliasing", "-ffp-contract=off", "--coverage", "-fprofile-update=single"),
    "-fsanitize=thread,bounds,alignment,signed-integer-overflow",
    "-fsanitize-undefined-trap-on-error",
    "--param=tsan-instrument-func-entry-exit=0",
    # Kernels of one name in two libraries must not share their statics.
    *("-fvisibility=hidden", "-fno-gnu-unique", "-fno-threadsafe-statics"),
]
ENTRIES = """
#pragma GCC visibility push(default)
extern "C" {{
void __gcov_dump();
void __gcov_reset();
void dump_coverage() {{ __gcov_dump(); __gcov_reset(); }}
void* shared_anchor() {{ __shared__ char anchor; return &anchor; }}
{}
}}
"""


def gxx(folder, *arguments):
    done = subprocess.run(["g++", *COMMON, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:6000]


def built(name, key, build):
    """A folder that `build` has filled, once for each `key` and however many processes ask."""
    folder = (
        cache_folder() / "shim" / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            build(folder)
            (folder / "done").touch()
    return folder


def texts(*names):
    return [(HERE / name).read_text() for name in names]


@functools.cache
def compiler_version():
    return subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout


@functools.cache
def runtime():
    def build(folder):
        gxx(folder, "-O2", "-shared", HERE / "threads.cpp", HERE / "memory.cpp", "-o", "shim.so")

    key = (texts("runtime.h", "threads.cpp", "memory.cpp"), compiler_version())
    # Global, so that the kernels' libraries find its hooks.
    return ctypes.CDLL(built("runtime", key, build) / "shim.so", ctypes.RTLD_GLOBAL)


@functools.cache
def kernel_flags():
    """NVIDIA's headers take most of a small build's time, so they are precompiled."""
    headers = Path(pathfinder.find_nvidia_header_directory("cudart"))
    flags = [*WATCHED, "-isystem", headers, "-isystem", headers / "cccl"]

    def build(folder):
        (folder / "prelude.h").write_text(*texts("cuda.h"))
        gxx(folder, *flags, "-w", "-x", "c++-header", "prelude.h")

    folder = built("prelude", (texts("cuda.h", "runtime.h"), flags, compiler_version()), build)
    return [*flags, "-include", folder / "prelude.h"]


class Library:
    """Every instance of one template."""

    def __init__(self, template):
        instances = list(template.instances.values())
        entries = (
            f"void entry{n}(void** arguments) {{ shim::call({instance}, arguments); }}"
            for n, instance in enumerate(instances)
        )
        unit = translation_unit(instances) + ENTRIES.format("\n".join(entries))
        flags = [*kernel_flags(), *(f"-I{folder}" for folder in template.source.include_folders)]

        def build(folder):
            (folder / "unit.cpp").write_text(unit)
            gxx(folder, *flags, "-c", "unit.cpp")
            gxx(folder, "-shared", "--coverage", "unit.o", "-o", "unit.so")
            (folder / "unit.o").unlink()

        self._folder = built(template.name, (unit, template.source.files, flags), build)
        runtime()
        self._library = ctypes.CDLL(self._folder / "unit.so")
        self._library.shared_anchor.restype = ctypes.c_void_p
        self.entries = {i: self._library[f"entry{n}"] for n, i in enumerate(instances)}

    def shared_anchor(self):
        return ctypes.c_void_p(self._library.shared_anchor())

    def take_coverage(self):
        """Whether each (file, line) of code has run since this was last asked."""
        with tempfile.TemporaryDirectory() as scratch:
            with mock.patch.dict(os.environ, GCOV_PREFIX=scratch, GCOV_PREFIX_STRIP="999"):
                self._library.dump_coverage()
            Path(scratch, "unit.gcno").symlink_to(self._folder / "unit.gcno")
            command = ["gcov", "--json-format", "--stdout", "unit.gcda"]
            report = subprocess.run(command, cwd=scratch, capture_output=True, check=True).stdout
        lines = {}
        for file in json.loads(report)["files"]:
            path = (self._folder / file["file"]).resolve()
            for line in file["lines"]:
                place = (path, line["line_number"])
                lines[place] = lines.get(place, False) or line["count"] > 0
        return lines


library = functools.cache(Library)

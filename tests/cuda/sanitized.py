"""What compute-sanitizer watches: `python -m tests.cuda.sanitized FAMILY...`."""

import sys

import cupy

from oprun.devices import open_device
from tests.cuda import support


def main(families):
    # Each tensor gets an allocation of its own size, and no poison hides an unwritten read.
    cupy.cuda.set_allocator(None)
    backend, count = open_device("gpu").backend, 0
    for family in families:
        bundled = [case.call for case in support.bundled_cases(family) if case.error is None]
        runs = [(support.lowered(backend), call) for call in bundled]
        for call in support.path_calls(family):
            runs += [(device, call) for device in support.every_path(backend, call)]
        for device, call in runs:
            device.run(call)
        count += len(runs)
    print(f"{count} calls ran")


if __name__ == "__main__":
    main(sys.argv[1:])

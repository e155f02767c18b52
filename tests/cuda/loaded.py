"""Compiles every instance that ships and loads it on the card: `python -m tests.cuda.loaded`."""

from oprun.devices import open_device
from tests.cuda import support

if __name__ == "__main__":
    instances = [instance for family in support.FAMILIES for instance in support.instances(family)]
    open_device("gpu").backend.prepare(instances)
    print(f"{len(instances)} instances loaded")

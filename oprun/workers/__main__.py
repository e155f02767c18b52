"""Starts a worker: `python __main__.py SOCKET_FD`."""

import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE = "_oprun_workers"


def main() -> None:
    # Under a private name and off the path, these files can shadow no module of the user's.
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.serving").serve(int(sys.argv.pop()))


if __name__ == "__main__":
    main()

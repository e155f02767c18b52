"""`python -m oprun`."""

import pkgutil

if __name__ == "__main__":
    pkgutil.resolve_name("oprun.cli:main")(prog_name="oprun")

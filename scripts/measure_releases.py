"""Writes the tables in mappings/measured/ from the real releases in $OPRUN_PEERS.

    python -m scripts.measure_releases [OP...]

declarations.json gains the ops that are named. An op that is in it counts as measured, so hold it
against the releases with `python -m scripts.survey` before it ships. The tables of PIR's ops are
read from files in the wheels of Paddle 3, and what PIR needs of a legacy op is found by trial.
"""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from oprun.catalog import releases_in
from oprun.core.declaration import RELEASES, SINCE_3
from oprun.core.rule import FRAMEWORK_ATTRS
from oprun.devices.child import Child
from oprun.programs import pir_calls
from scripts import pir_signatures

FOLDER = Path(__file__).parent.parent / "mappings" / "measured"
SECONDS = 60


def python_of(release: str) -> str:
    return str(Path(os.environ["OPRUN_PEERS"], f"paddle-{release}", "bin", "python"))


def span(releases: Iterable[str]) -> str:
    """Undone by `catalog.releases_in`."""
    runs = [
        list(run) for is_in, run in itertools.groupby(RELEASES, set(releases).__contains__) if is_in
    ]
    return " ".join("-".join(dict.fromkeys((run[0], run[-1]))) for run in runs)


def folded(by_release: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """For each field, each of its values once, under the releases that have it."""
    fields: dict[str, dict[str, list[str]]] = {}
    for release, declaration in by_release.items():
        for field, value in declaration.items():
            if isinstance(value, dict):
                value = {
                    name: x for name, x in sorted(value.items()) if name not in FRAMEWORK_ATTRS
                }
            if value or field == "dtypes":
                fields.setdefault(field, {}).setdefault(json.dumps(value), []).append(release)
    return {
        field: {span(releases): json.loads(value) for value, releases in values.items()}
        for field, values in fields.items()
    }


def write(name: str, table: Mapping[str, Any]) -> None:
    lines = [json.dumps({key: table[key]}, separators=(",", ":"))[1:-1] for key in sorted(table)]
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def write_pir_tables() -> None:
    forms: dict[str, dict[str, Any]] = {}
    for release in SINCE_3:
        (package,) = Path(python_of(release)).parent.parent.glob(
            "lib/python3.??/site-packages/paddle"
        )
        for op, form in pir_signatures.read(package).items():
            forms.setdefault(op, {})[release] = form
    write("pir_ops", {op: span(by_release) for op, by_release in forms.items()})
    measured = json.loads((FOLDER / "declarations.json").read_text(encoding="utf-8"))
    wanted = {
        op: folded(by_release)
        for op, by_release in forms.items()
        if op in pir_calls.counterparts()
        or any(form["op"] in measured for form in by_release.values())
    }
    write("pir_forms", wanted)


def write_translations() -> None:
    having = json.loads((FOLDER / "legacy_ops.json").read_text(encoding="utf-8"))
    needs: dict[str, dict[str, Any]] = {}
    for release in SINCE_3:
        printed = subprocess.run(
            [python_of(release), "-I", Path(__file__).with_name("pir_translation.py")],
            input=" ".join(op for op in having if release in releases_in(having[op])),
            capture_output=True,
            text=True,
            check=True,
        )
        for op, found in json.loads(printed.stdout).items():
            needs.setdefault(op, {})[release] = found
    write("pir_needs", {op: fields for op, found in needs.items() if (fields := folded(found))})


def main(named: Iterable[str]) -> None:
    ops = {*json.loads((FOLDER / "declarations.json").read_text(encoding="utf-8")), *named}
    declared: dict[str, dict[str, Any]] = {op: {} for op in ops}
    having: dict[str, list[str]] = {}
    had_kernel: set[str] = set()
    for release in RELEASES:
        setup = {"on_card": False, "threads": 1}
        child = Child(".paddle_registry:Registry", setup, python=python_of(release))
        with contextlib.closing(child):
            registered, with_kernel = map(set, child.request("runnable", {}, SECONDS))
            # Control flow never has a kernel, but an op that lost its kernel is only a name.
            for op in registered - (had_kernel - with_kernel):
                having.setdefault(op, []).append(release)
            had_kernel |= with_kernel & registered
            for op in ops:
                if found := child.request("declaration", {"op": op}, SECONDS):
                    declared[op][release] = found
    write("legacy_ops", {op: span(releases) for op, releases in having.items()})
    write("declarations", {op: folded(by_release) for op, by_release in declared.items()})
    write_pir_tables()
    write_translations()


if __name__ == "__main__":
    main(sys.argv[1:])

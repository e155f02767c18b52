"""The terminal's view of `list`, `map` and `doctor`."""

from typing import Any

from rich.console import Console

from oprun.core.tensors import ALL_DTYPES, FLOATS
from oprun.reports.terminal import table, text
from oprun.reports.wording import counted, plain, typed_value

_FLOATS = [dtype.name for dtype in FLOATS]
_ALL = [dtype.name for dtype in ALL_DTYPES]


def show_kernels(console: Console, document: dict[str, Any]) -> None:
    kernels = table("op (kernel)", "devices", "dtypes")
    by_op = {op: kernel for kernel in document["kernels"] for op in kernel["ops"]}
    for op, kernel in sorted(by_op.items()):
        alike: dict[str, list[str]] = {}
        for device, dtypes in kernel["dtypes"].items():
            if dtypes:
                alike.setdefault(_dtypes_text(dtypes), []).append(device)
        label = op if op == kernel["kernel"] else f"{op} ({kernel['kernel']})"
        for dtypes, devices in alike.items():
            kernels.add_row(label, text(plain(" ".join(devices))), dtypes)
            label = ""
    kernels.columns[0].max_width, kernels.columns[1].min_width = 32, len("ref cpu gpu")
    console.print(kernels)
    others = [name for name in _ALL if name not in _FLOATS]
    count = counted(len(by_op), "op")
    legend = f"\n{count}. floats: {' '.join(_FLOATS)}. all: floats {' '.join(others)}."
    console.print(text(legend, "dim"))


def _dtypes_text(names: list[str]) -> str:
    """The shorter of what it has and what it lacks."""
    lacking = [name for name in _ALL if name not in names]
    if set(_FLOATS) <= set(names):
        names = ["floats", *(name for name in names if name not in _FLOATS)]
    if len(lacking) + 2 < len(names):
        return " ".join(["all but", *lacking]) if lacking else "all"
    return " ".join(names)


def show_mapping(console: Console, call: dict[str, Any]) -> None:
    arguments = ", ".join(entry["name"] for entry in (*call["inputs"], *call["attrs"]))
    outputs = ", ".join(entry["name"] for entry in call["outputs"])
    console.print(text(f"{call['op']} calls {call['kernel']}({arguments}) -> {outputs}\n", "bold"))
    rows = table("legacy name", "kernel argument", "kind", "value")
    for entry in call["inputs"]:
        kind = "optional " * entry["optional"] + "input" + " list" * entry["list"]
        rows.add_row(entry["legacy"], entry["name"], kind, entry["value"])
    for entry in call["attrs"]:
        value = "(required)" if entry["value"] is None else typed_value(entry["value"]) or "[]"
        if entry["default"] is not None and entry["value"] == entry["default"]:
            value += " (default)"
        rows.add_row(entry["legacy"], entry["name"], entry["type"], text(value))
        for slot in entry["held_in"]:
            rows.add_row(slot, entry["name"], "optional input", f"overrules {entry['legacy']}")
    for entry in call["outputs"]:
        rows.add_row(
            entry["legacy"], entry["name"], "output" + " list" * entry["list"], entry["value"]
        )
    console.print(rows)
    console.print(text(f"\nAccepted and ignored: {', '.join(call['ignored'])}", "dim"))


def show_devices(console: Console, document: dict[str, Any]) -> None:
    about = "oprun {oprun}, Python {python}, {system}, {cores} cores of {processor}\n"
    console.print(text(about.format_map(document["environment"])))
    devices = table("device", "works", "detail")
    for device in document["devices"]:
        works = text("yes", "green") if device["works"] else text("no", "yellow")
        devices.add_row(text(device["device"]), works, text(device["detail"]))
    console.print(devices)

"""The terminal's view of `list`, `map` and `doctor`."""

from typing import Any

from rich.console import Console

from oprun.reports.terminal import table, text
from oprun.reports.wording import typed_value


def show_kernels(console: Console, document: dict[str, Any]) -> None:
    kernels = table("op", "devices", "dtypes")
    for kernel in document["kernels"]:
        alike: dict[str, list[str]] = {}
        for device, dtypes in kernel["dtypes"].items():
            alike.setdefault(" ".join(dtypes) or "none", []).append(device)
        label = "\n".join(kernel["ops"])
        for dtypes, devices in alike.items():
            kernels.add_row(label, " ".join(devices), dtypes)
            label = ""
    kernels.columns[0].no_wrap = kernels.columns[1].no_wrap = True
    console.print(kernels)


def show_mapping(console: Console, call: dict[str, Any]) -> None:
    arguments = ", ".join(entry["name"] for entry in (*call["inputs"], *call["attrs"]))
    outputs = ", ".join(entry["name"] for entry in call["outputs"])
    console.print(text(f"{call['op']} calls {call['kernel']}({arguments}) -> {outputs}\n", "bold"))
    rows = table("legacy name", "kernel argument", "kind", "value")
    for entry in call["inputs"]:
        kind = "optional input" if entry["optional"] else "input"
        rows.add_row(entry["legacy"], entry["name"], kind, entry["value"])
    for entry in call["attrs"]:
        value = "(required)" if entry["value"] is None else typed_value(entry["value"])
        if entry["default"] is not None and entry["value"] == entry["default"]:
            value += " (default)"
        rows.add_row(entry["legacy"], entry["name"], entry["type"], text(value))
    for entry in call["outputs"]:
        rows.add_row(entry["legacy"], entry["name"], "output", entry["value"])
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

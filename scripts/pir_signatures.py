"""Reads the signature of each PIR op from the headers and the name table in a Paddle wheel."""

import ast
import re
from pathlib import Path
from typing import Any

_HEADERS = "include/paddle/fluid/pir/dialect/operator/ir"
_OF_A_GRADIENT = re.compile(r"(_double|_triple)?_grad$")


def read(package: Path) -> dict[str, dict[str, Any]]:
    """By PIR name, the fields of `pir_calls.Form`."""
    source = ast.parse((package / "incubate/autograd/phi_ops_map.py").read_text("utf-8"))
    op_map = ast.literal_eval(
        next(n.value for n in source.body if ast.unparse(n).startswith("op_map ="))  # type: ignore[attr-defined]
    )
    legacy = {entry["phi_name"]: (op, entry) for op, entry in op_map.items()}
    found = {}
    for header in ("pd_op.h", "manual_op.h", "control_flow_op.h"):
        for text in re.split(
            r"^class ", (package / _HEADERS / header).read_text("utf-8"), flags=re.M
        ):
            if name := re.search(r'name\(\)\s*{\s*return "pd_op\.(\w+)"', text):
                found[f"pd_op.{name[1]}"] = _form(name[1].removesuffix("_"), text, legacy)
    return found


def _form(name: str, text: str, legacy: dict[str, Any]) -> dict[str, Any]:
    forward = _OF_A_GRADIENT.sub("", name)
    op, entry = legacy.get(forward, (forward, {}))
    operands, results = (
        list(dict.fromkeys(re.findall(rf"(\w+)\(\)\s*{{\s*return {getter}\(\d+\)", text)))
        for getter in ("operand_source", "result")
    )
    builder = re.search(r"void Build\((.*?)\);", text, re.S)
    # A default may hold commas, within braces or brackets.
    listed = re.sub(r"{.*?}|\(.*?\)", "", builder[1]).split(",")[2:] if builder else []
    parameters = [re.findall(r"\w+", each.partition("=")[0]) for each in listed]
    attrs = [
        words[-1]
        for words in parameters
        if not {"Value", "Type", "AttributeMap"} & {*words} and words[-1] not in operands
    ]
    renames = {**entry.get("attrs", {}), **entry.get("inputs", {}), **entry.get("outputs", {})}
    return {
        "op": op + name.removeprefix(forward),
        "operands": operands,
        "attrs": attrs,
        "results": results,
        "renames": {
            own: old
            for own, old in renames.items()
            if own in (*operands, *attrs, *results) and own != old
        },
    }

"""Asks a Paddle 3 which legacy ops it translates to PIR, and what each must then have.

It runs under that release's Python, reads op names on standard input, and prints JSON.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import paddle
from paddle.base import core, framework

# For each kind of attribute: its name in oprun, Paddle's setter, and a value for want of a default.
_KINDS: dict[int, tuple[str, str, Any]] = {
    0: ("int32", "_set_int32_attr", 1),
    1: ("float32", "_set_float32_attr", 1.0),
    2: ("string", "_set_str_attr", "NCHW"),
    3: ("int32s", "_set_int32s_attr", [1, 1]),
    4: ("float32s", "_set_float32s_attr", [1.0]),
    5: ("strings", "_set_strs_attr", ["a"]),
    6: ("bool", "_set_bool_attr", False),
    7: ("bools", "_set_bools_attr", [False]),
    9: ("int64", "_set_int64_attr", 1),
    11: ("int64s", "_set_int64s_attr", [1, 1]),
    12: ("float64s", "_set_float64s_attr", [1.0]),
    15: ("float64", "_set_float64_attr", 1.0),
    16: ("scalar", "_set_scalar_attr", core.Scalar(1.0)),
    17: ("scalars", "_set_scalars_attr", [core.Scalar(1.0)]),
}
_NO_FORM = "should have corresponding OpInfo"


def translated(proto: Any, without: str = "", all_inputs: bool = False) -> tuple[bool, str]:
    """Whether a program of this one op translates, and the result or else the error."""
    program = core.ProgramDesc()
    block = program.block(0)
    op = block.append_op()
    op.set_type(proto.type)
    inputs = [slot for slot in proto.inputs if all_inputs or not slot.dispensable]
    for slots, attach in ((inputs, op.set_input), (proto.outputs, op.set_output)):
        for slot in slots:
            if slot.name != without:
                name = f"{attach.__name__}.{slot.name}"
                variable = block.var(name.encode())
                variable.set_type(core.VarDesc.VarType.DENSE_TENSOR)
                variable.set_dtype(core.VarDesc.VarType.FP32)
                variable.set_shape([2, 2])
                variable.set_persistable(slots is inputs)
                attach(slot.name, [name])
    defaults = core.get_op_attrs_default_value(proto.type.encode())
    for attr in proto.attrs:
        if attr.name != without and attr.type in _KINDS:
            _, setter, stand_in = _KINDS[attr.type]
            getattr(op, setter)(attr.name, defaults.get(attr.name, stand_in))
    for name, value in core.get_op_extra_attrs(proto.type).items():
        if type(value) in (bool, int, str):
            op._set_attr(name, value)
    try:
        return True, str(paddle.pir.translate_to_pir(program))
    except Exception as error:
        return False, str(error)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """From a process of its own. None if that crashes, as the translator may."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(2, 1)  # Paddle reports a crash on standard output
            os.write(writing, json.dumps(function(*arguments)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as stream:
        answer = stream.read()
    os.waitpid(child, 0)
    return json.loads(answer) if answer else None


def measured(proto: Any, ask: Callable[..., tuple[bool, str]]) -> dict[str, Any]:
    """The fields of `translation.Needs`. None are given for an op that cannot be tried alone."""
    works, text = ask(proto)
    if _NO_FORM in text:
        return {"lacks_form": True}
    if all_inputs := not works:
        works, text = ask(proto, "", all_inputs)
    if not works:
        # PIR has an op of that name, but for another legacy op, whose slots it looks for.
        is_namesake = "not found when parsing op" in text and core._get_phi_kernel_name(
            f"{proto.type}2"
        ) == core._get_phi_kernel_name(proto.type)
        return {"lacks_form": True} if is_namesake else {}
    defaults = core.get_op_attrs_default_value(proto.type.encode())

    def is_needed(name: str) -> bool:
        still_works, other = ask(proto, name, all_inputs)
        # A flag that is left out becomes false with no error, whatever its default.
        return not still_works or (defaults.get(name) is True and other != text)

    needed = set(filter(is_needed, (each.name for each in (*proto.attrs, *proto.outputs))))
    return {
        "attrs": {
            attr.name: [_KINDS[attr.type][0], _plain(defaults[attr.name])]
            for attr in proto.attrs
            if attr.name in needed and attr.name in defaults
        },
        "outputs": [slot.name for slot in proto.outputs if slot.name in needed],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.value() if isinstance(value, core.Scalar) else value


def main() -> None:
    protos = framework.OpProtoHolder.instance().op_proto_map
    found = {
        op: apart(measured, protos[op], translated)
        or measured(protos[op], lambda *trial: apart(translated, *trial) or (False, "it crashes"))
        for op in sys.stdin.read().split()
        if op in protos
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()

"""The protobuf messages of a ProgramDesc, declared at run time so that no protoc is needed."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from oprun.core.tensors import DType, dtypes

# In the order of Paddle's numbering, each with the type and number of the field that holds it.
ATTRIBUTE_KINDS = {
    "int32": "int32 3",
    "float32": "float 4",
    "string": "string 5",
    "int32s": "int32* 6",
    "float32s": "float* 7",
    "strings": "string* 8",
    "bool": "bool 10",
    "bools": "bool* 11",
    "block": "int32 12",
    "int64": "int64 13",
    "blocks": "int32* 14",
    "int64s": "int64* 15",
    "float64s": "double* 16",
    "variable": "string 17",
    "variables": "string* 18",
    "float64": "double 19",
    "scalar": "Scalar 20",
    "scalars": "Scalar* 21",
}

# Enums are declared as integers, which they are on the wire, so that a new value is no error.
# What is left out here is kept as it is when a message is written back.
_MESSAGES = {
    "Program": {"blocks": "Block* 1", "version": "Version 4"},
    "Version": {"number": "int64 1"},
    "Block": {"index": "int32 1", "parent": "int32 2", "variables": "Variable* 3", "ops": "Op* 4"}
    | {"forward_block": "int32 5"},
    "Op": {"inputs": "Slot* 1", "outputs": "Slot* 2", "type": "string 3", "attrs": "Attribute* 4"},
    "Slot": {"name": "string 1", "variables": "string* 2"},
    "Attribute": {"name": "string 1", "kind": "int32 2", **ATTRIBUTE_KINDS},
    "Scalar": {"kind": "int32 1", "bool": "bool 2", "int": "int64 3", "float": "double 4"}
    | {"complex": "Complex 5"},
    "Complex": {"real": "double 1", "imag": "double 2"},
    "Variable": {"name": "string 1", "type": "VariableType 2", "persistable": "bool 3"},
    "VariableType": {"kind": "int32 1", "dense": "DenseTensor 3"},
    "DenseTensor": {"tensor": "Tensor 1", "lod_level": "int32 2"},
    "Tensor": {"dtype": "int32 1", "shape": "int64* 2"},
}

FLOAT32, DENSE_TENSOR, FETCH_LIST, TENSOR_ARRAY = 5, 7, 10, 13
SCALAR_KINDS = {1: "bool", 2: "int", 3: "float", 4: "complex"}
DTYPES: dict[int, DType] = {
    **dict(enumerate(dtypes("bool int16 int32 int64 float16 float32 float64"))),
    **dict(enumerate(dtypes("uint8 int8 bfloat16 complex64 complex128"), start=20)),
    **dict(enumerate(dtypes("float8_e4m3fn float8_e5m2"), start=32)),
    **dict(enumerate(dtypes("uint16 uint32 uint64"), start=36)),
}


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="program.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message_name)
        for name, spelling in fields.items():
            type_name, number = spelling.split()
            label = field_type.LABEL_REPEATED if "*" in type_name else field_type.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            type_name = type_name.removesuffix("*")
            if type_name in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{type_name}"
            else:
                # Paddle stores any bytes in its strings, so they are decoded by the reader.
                wire_type = "bytes" if type_name == "string" else type_name
                field.type = getattr(field_type, f"TYPE_{wire_type.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def message(name: str, encoded: bytes = b"") -> Any:
    """A message such as `Program` or `Tensor`. Raises protobuf's `DecodeError`."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name)).FromString(encoded)

"""`onnxruntime`: each forward kernel as a graph of ONNX ops, where that means the same."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from .peer import KernelPeer, Pool, corner, grouped_shape, permutation, require, resolve_pool

if TYPE_CHECKING:
    from .peer import Work
    from .wire import Array

_OPSET, _IR_VERSION = 18, 8
_REDUCTIONS = {
    "assign": "none",
    "add": "add",
    "mul": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


class Graph:
    def __init__(self) -> None:
        self.feeds: dict[str, Array] = {}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def input(self, array: Array) -> str:
        name = f"input{len(self.feeds)}"
        self.feeds[name] = np.asarray(array, order="C")
        return name

    def constant(self, value: object) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(value, np.int64), name))
        return name

    def node(self, op: str, inputs: list[str], count: int = 1, **attrs: Any) -> list[str]:
        """Returns the names of its `count` outputs."""
        outputs = [f"node{len(self._nodes)}_{place}" for place in range(count)]
        self._nodes.append(helper.make_node(op, inputs, outputs, **attrs))
        return outputs

    def serialize(self, outputs: list[str]) -> Any:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "call", inputs, results, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return model.SerializeToString()


def _require_ordinary_maxima(*arrays: Array) -> None:
    require(
        all(np.isfinite(array).all() for array in arrays),
        "ONNX does not define a maximum over NaN or infinities",
    )


def _sliding(pool: Pool) -> dict[str, Any]:
    require(all(pool.each("size")), "ONNX has no adaptive windows of unequal sizes")
    require(
        all(max(axis.before, axis.overhang) < axis.size for axis in pool.axes),
        "ONNX has no windows that hold only padding",
    )
    return {
        "kernel_shape": pool.each("size"),
        "strides": pool.each("stride"),
        "pads": pool.each("before") + pool.each("overhang"),
    }


def pool(graph: Graph, x: Array, pooling_type: str, **attrs: Any) -> list[str]:
    windows, value = resolve_pool(x.shape, **attrs), [graph.input(x)]
    if windows.channels_last:
        value = graph.node("Transpose", value, perm=windows.to_channels_first)
    if pooling_type == "max":
        _require_ordinary_maxima(x)
        value = graph.node("MaxPool", value, **_sliding(windows))
    elif windows.is_global and not windows.counts_padding:
        value = graph.node("GlobalAveragePool", value)
    else:
        require(
            not windows.counts_padding or all(a.overhang <= a.after for a in windows.axes),
            "ONNX cannot count some of a window's overhang and not the rest",
        )
        counted = int(windows.counts_padding)
        value = graph.node("AveragePool", value, count_include_pad=counted, **_sliding(windows))
    if windows.channels_last:
        value = graph.node("Transpose", value, perm=permutation(windows.to_channels_first, True))
    return value


def max_pool_with_index(graph: Graph, x: Array, **attrs: Any) -> list[str]:
    _require_ordinary_maxima(x)
    sliding = _sliding(resolve_pool(x.shape, **attrs))
    out, in_tensor = graph.node("MaxPool", [graph.input(x)], 2, **sliding)
    return [out, *graph.node("Mod", [in_tensor, graph.constant(np.prod(x.shape[2:]))])]


def maxout(graph: Graph, x: Array, groups: int, axis: int) -> list[str]:
    _require_ordinary_maxima(x)
    grouped = graph.input(x.reshape(grouped_shape(x.shape, groups, axis)))
    return graph.node("ReduceMax", [grouped, graph.constant([axis % 4 + 1])], keepdims=0)


def transpose(graph: Graph, x: Array, axis: list[int]) -> list[str]:
    return graph.node("Transpose", [graph.input(x)], perm=permutation(axis) or None)


def transpose_grad(graph: Graph, out_grad: Array, axis: list[int]) -> list[str]:
    return transpose(graph, out_grad, permutation(axis, inverse=True))


def take(graph: Graph, x: Array, index: Array, axis: int) -> list[str]:
    return graph.node("GatherElements", [graph.input(x), graph.input(index)], axis=axis)


def put(
    graph: Graph, x: Array, index: Array, value: Array, axis: int, reduce: str, include_self: bool
) -> list[str]:
    require(reduce in _REDUCTIONS, f"ONNX's ScatterElements has no {reduce}")
    if reduce != "assign":
        require(include_self, "ONNX's ScatterElements always includes the input")
        require(x.dtype != np.float16, "ONNX Runtime's ScatterElements cannot reduce float16")
    if reduce in ("amax", "amin"):
        _require_ordinary_maxima(x, value)
    inputs = [graph.input(array) for array in (x, index, value[corner(index.shape)])]
    return graph.node("ScatterElements", inputs, axis=axis, reduction=_REDUCTIONS[reduce])


_GRAPHS: dict[str, Callable[..., list[str]]] = {
    "pool2d": pool,
    "pool3d": pool,
    "pool2d_double_grad": pool,
    "max_pool2d_with_index": max_pool_with_index,
    "max_pool3d_with_index": max_pool_with_index,
    "maxout": maxout,
    "transpose": transpose,
    "transpose_grad": transpose_grad,
    "take_along_axis": take,
    "put_along_axis": put,
}


class Peer(KernelPeer):
    def __init__(self, on_card: bool, threads: int) -> None:
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = threads
        self.builders = {
            kernel: functools.partial(self._session, build) for kernel, build in _GRAPHS.items()
        }

    def library(self) -> tuple[str, str]:
        return "ONNX Runtime", onnxruntime.__version__

    def to_tensor(self, array: Array) -> Array:
        require(
            array.dtype.kind in "biuf", f"ONNX Runtime cannot be given {array.dtype} from NumPy"
        )
        require(array.size, "ONNX Runtime's kernels refuse or reshape empty tensors")
        return array

    def to_array(self, tensor: Array) -> Array:
        return tensor

    def _session(self, build: Callable[..., list[str]], **call: Any) -> Work:
        graph = Graph()
        outputs = build(graph, **call)
        try:
            session = onnxruntime.InferenceSession(
                graph.serialize(outputs), self._options, providers=["CPUExecutionProvider"]
            )
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            dtype = graph.feeds["input0"].dtype
            raise NotImplementedError(f"ONNX Runtime has no kernel for this in {dtype}") from None
        return functools.partial(session.run, outputs, graph.feeds)

"""Loads and runs a saved model with the calls that serve it, on any Paddle release from 1.8 on."""

from __future__ import annotations

import contextlib
import os
import re
import runpy
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np
import paddle

from .paddle_ops import summary
from .paddle_programs import PaddleWithPrograms
from .paddle_registry import core, fluid
from .paddle_translation import translate
from .serving import RefusedError

if TYPE_CHECKING:
    from .wire import Array

    Inputs = dict[str, tuple[Array, Any]]
    Outputs = list[tuple[Array, Any] | None]

_MAJOR = int(paddle.__version__.partition(".")[0]) or 3  # a build from source is 0.0.0
_CARD_POOL_MB = 256
_Tensor = core.DenseTensor if _MAJOR >= 3 else core.LoDTensor


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        culprit = re.findall(r"\[operator < (\w+) > error\]", str(error))[:1]
        raise RefusedError(": ".join([*culprit, summary(error) or repr(error)])) from None


class PaddleWithRoutes(PaddleWithPrograms):
    """Loading changes the whole process, so each model needs a new one."""

    _serve: Callable[[Inputs], Outputs]
    _inputs: Inputs

    def log_to(self, log: str) -> None:
        """A file outlasts a crash, and then names the passes that ran."""
        with Path(log).open("wb") as file:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)

    def load_executor(self, model: str, weights: str | None) -> None:
        if self.plug_in:
            self.plug_in.require_model(model)
        executor, path = fluid.Executor(self.place), Path(model)
        with _refusals():
            if _MAJOR == 1:
                loaded = fluid.io.load_inference_model(
                    str(path.parent), executor, path.name, weights and Path(weights).name
                )
            else:
                loaded = paddle.static.load_inference_model(str(path.with_suffix("")), executor)
        program, _, targets = loaded

        def serve(inputs: Inputs) -> Outputs:
            feed = {name: self._filled(_Tensor(), *x) for name, x in inputs.items()}
            fetched = executor.run(program, feed=feed, fetch_list=targets, return_numpy=False)
            return list(map(_taken, fetched))

        self._serve = serve

    def load_jit(self, model: str, weights: str | None) -> None:
        if _MAJOR == 1:
            raise NotImplementedError(f"Paddle {paddle.__version__} has no paddle.jit.load")
        if self.plug_in:
            self.plug_in.require_model(model)
        paddle.disable_static(self.place)
        with _refusals():
            layer = paddle.jit.load(str(Path(model).with_suffix("")))
            layer.eval()

        def serve(inputs: Inputs) -> Outputs:
            names = getattr(layer, "_input_args_names", None) or ()
            tensors = []
            for name in names if set(names) == set(inputs) else inputs:
                tensors.append(paddle.to_tensor(inputs[name][0]))
                tensors[-1].get_tensor().set_lod(inputs[name][1])
            with paddle.no_grad():
                found = layer(*tensors)
            found = found if isinstance(found, (list, tuple)) else [found]
            return [_taken(x.contiguous().get_tensor()) for x in found]

        self._serve = serve

    def make_config(
        self, model: str, weights: str | None, settings: list[Any], configure: str | None
    ) -> str | None:
        """Returns what is wrong with the file `configure`, if anything is."""
        if self.plug_in:
            self.plug_in.require_model(model)
        if _MAJOR >= 3:
            paddle.set_flags({"FLAGS_enable_pir_api": True})  # as it is for who sets no flag
            if not (self.card or self.plug_in):
                # So too. Under PIR, it is how an op gets from oneDNN back to its plain kernel.
                paddle.set_flags({"FLAGS_enable_api_kernel_fallback": True})
        in_folder = weights is None and _MAJOR == 1
        files = (str(Path(model).parent),) if in_folder else (model, weights or "")
        self._config = config = core.AnalysisConfig(*files)
        if self.card:
            config.enable_use_gpu(_CARD_POOL_MB, 0)
        elif not isinstance(self.place, fluid.CPUPlace):
            config.enable_custom_device(self.place.get_device_type(), self.place.get_device_id())
        if _MAJOR == 1:
            config.switch_use_feed_fetch_ops(False)
        _apply(config, settings)
        if configure is not None:
            try:
                defined = runpy.run_path(configure)
                if "configure" not in defined:
                    return "it defines no function configure(config)"
                defined["configure"](config)
            except (Exception, SystemExit) as error:
                return f"{type(error).__name__}: {error}"
        return None

    def load_predictor(self, changes: list[Any], outputs: list[str]) -> None:
        """With the Config of `make_config`. `outputs` are the names, in fetch order."""
        is_old = _MAJOR == 1
        _apply(self._config, changes)
        with _refusals():
            create = core.create_paddle_predictor if is_old else paddle.inference.create_predictor
            predictor = create(self._config)
        input_of = predictor.get_input_tensor if is_old else predictor.get_input_handle
        output_of = predictor.get_output_tensor if is_old else predictor.get_output_handle
        names = predictor.get_output_names()

        def serve(inputs: Inputs) -> Outputs:
            for name, (array, lod) in inputs.items():
                handle = input_of(name)
                handle.reshape(array.shape)
                handle.copy_from_cpu(array)
                if lod:
                    handle.set_lod(lod)
            if (predictor.zero_copy_run if is_old else predictor.run)() is False:
                raise RuntimeError("the predictor's run returned False")
            handles = map(output_of, outputs if set(outputs) <= set(names) else names)
            return [(np.array(handle.copy_to_cpu()), handle.lod()) for handle in handles]

        self._serve = serve

    def serve(self, inputs: Inputs) -> Outputs:
        self._inputs = inputs
        with _refusals():
            return self._serve(inputs)

    def time_serving(self, repeats: int) -> float:
        """Seconds for one call on the last inputs, from arrays to arrays."""
        start = time.perf_counter()
        for _ in range(repeats):
            self.serve(self._inputs)
        return (time.perf_counter() - start) / repeats

    def run_pir(self, encoded: str, inputs: Inputs, results: list[Any]) -> dict[int, Any]:
        """As `run_program`. Each of `results` is the position of an op, and of its result."""
        self._taps, scope = {}, core.Scope()
        with _refusals(), tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            file.write(encoded)
            file.flush()
            program = paddle.static.Program()
            core.deserialize_pir_program(file.name, program)
            while inputs:
                name, (array, lod) = inputs.popitem()
                self._filled(scope.var(name).get_tensor(), array, lod)
            ops = program.global_block().ops
            wanted = [ops[op].result(place) for op, place in results]
            executor = fluid.Executor(self.place)
            fetched = executor.run(program, fetch_list=wanted, scope=scope, return_numpy=False)
        self._taps = {column: x for column, x in enumerate(fetched) if x._is_initialized()}
        return {column: tensor.lod() for column, tensor in self._taps.items()}

    def translate(self, source: str, target: str, inputs: list[str]) -> None:
        with _refusals():
            translate(source, target, inputs)

    def _filled(self, tensor: Any, array: Array, lod: Any) -> Any:
        tensor.set(array, self.place)
        tensor.set_lod(lod)
        return tensor


def _apply(config: Any, settings: list[Any]) -> None:
    for method, arguments in settings:
        if hasattr(config, method):
            getattr(config, method)(*arguments)
        elif method != "disable_mkldnn":  # it came when oneDNN became the default
            raise NotImplementedError(f"the Config of Paddle {paddle.__version__} has no {method}")


def _taken(tensor: Any) -> tuple[Array, Any] | None:
    if not hasattr(tensor, "lod"):
        return None
    if not tensor._is_initialized():
        return (np.empty(tensor.shape(), np.float32), []) if 0 in tensor.shape() else None
    return np.array(tensor), tensor.lod()

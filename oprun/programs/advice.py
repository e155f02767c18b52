"""The calls with which a release loads a saved program."""

import contextlib
from pathlib import Path

from oprun.core.errors import InputError
from oprun.releases.targets import Release

from .formats import weights
from .graph import Program
from .obstacles import format_obstacle

UNKNOWN_WEIGHTS = "WEIGHTS_FILE"


def how_to_load(program: Program, target: Release) -> list[str]:
    if obstacle := format_obstacle(program, target):
        return [f"{obstacle}."]
    steps = ["set FLAGS_enable_pir_api=0 in the environment"]
    steps *= target.major >= 3 and not program.is_pir
    steps += ["call paddle.enable_static()"] * (target.major > 1)
    first = f"{', '.join(steps)}, then " if steps else ""
    if not program.outputs:
        return [f"To load it on Paddle {target.name}: {first}call {_parse_call(program, target)}"]
    source = _weights(program)
    notes = [
        f"To load it on Paddle {target.name}: {first}call {_executor_call(program, target, source)}"
    ]
    if call := _predictor_call(program, target, source):
        api = "Paddle Inference" if target.major == 1 else "paddle.inference"
        notes.insert(0, f"To serve it with {api}, which needs no flag: call {call}")
    if source.name == UNKNOWN_WEIGHTS:
        notes.append(f"Its weights were not identified; put their file for {UNKNOWN_WEIGHTS}.")
    return notes


def _weights(program: Program) -> Path:
    """Their combined file, or the program's folder if each has its own or there are none."""
    if not program.weights:
        return program.path.parent
    with contextlib.suppress(InputError):
        if found := weights.find(program):
            return found
    return program.path.with_name(UNKNOWN_WEIGHTS)


def _parse_call(program: Program, target: Release) -> str:
    path = str(program.path)
    if program.is_pir:
        return f"paddle.base.core.deserialize_pir_program({path!r}, program)"
    static = "fluid" if target.major == 1 else "paddle.static"
    return f"{static}.Program.parse_from_string(open({path!r}, 'rb').read())"


def _executor_call(program: Program, target: Release, source: Path) -> str:
    path = program.path
    has_prefix = path.suffix == (".json" if program.is_pir else ".pdmodel") and (
        source == path.with_suffix(".pdiparams") or not program.weights
    )
    if has_prefix and target.major > 1:
        return f"paddle.static.load_inference_model({str(path.with_suffix(''))!r}, executor)"
    module = "fluid.io" if target.major == 1 else "paddle.static"
    params = None if source == path.parent else source.name
    return (
        f"{module}.load_inference_model({str(path.parent)!r}, executor, "
        f"model_filename={path.name!r}, params_filename={params!r})"
    )


def _predictor_call(program: Program, target: Release, source: Path) -> str | None:
    """None where a Config cannot name the files."""
    path = program.path
    if source != path.parent:
        files = f"{str(path)!r}, {str(source)!r}"
    elif path.name == "__model__":
        files = repr(str(source))
    elif not program.weights and target.major > 1:
        files = f"{str(path)!r}, ''"
    else:
        return None
    if target.major == 1:
        return f"fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig({files}))"
    return f"paddle.inference.create_predictor(paddle.inference.Config({files}))"

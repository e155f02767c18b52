"""The calls that a scan recommends name the right files, and work."""

import os
import shutil
import subprocess

import pytest

from oprun.core.declaration import RELEASES
from oprun.programs.advice import how_to_load
from oprun.programs.loading import load
from oprun.releases import targets

from .building import EXPORTED, SAVED

LAYOUTS = [
    ("__model__", "weights"),
    ("model", "params"),
    ("net.pdmodel", "net.pdiparams"),
    ("model.pdmodel", "inference.pdiparams"),
    ("NET.PDMODEL", "NET.PDIPARAMS"),
]


def advice(folder, model, weights, release="3.3.1"):
    folder.mkdir(exist_ok=True)
    shutil.copy(EXPORTED / "nhwc_v1/model", folder / model)
    if weights:
        shutil.copy(EXPORTED / "nhwc_v1/params", folder / weights)
    return how_to_load(load(folder), targets.release(release))


@pytest.mark.parametrize(("model", "weights"), LAYOUTS)
def test_both_loaders_are_given_the_weights(tmp_path, model, weights):
    predictor, executor = advice(tmp_path, model, weights)
    assert f"paddle.inference.Config('{tmp_path / model}', '{tmp_path / weights}')" in predictor
    assert ("FLAGS" in predictor, "FLAGS_enable_pir_api=0" in executor) == (False, True)
    by_prefix = f"load_inference_model('{tmp_path / 'net'}', executor)"
    assert (by_prefix if model == "net.pdmodel" else f"params_filename='{weights}'") in executor


def test_a_pir_file_needs_no_flag_and_keeps_its_weights(tmp_path):
    shutil.copy(SAVED / "mixed_ops_pir.json", tmp_path / "net.json")
    (tmp_path / "net.pdiparams").touch()
    predictor, executor = how_to_load(load(tmp_path), targets.release("3.3.1"))
    assert "net.pdiparams" in predictor
    assert "FLAGS" not in executor


def test_absent_weights_are_not_advised_as_none(tmp_path):
    notes = advice(tmp_path, "__model__", None)
    assert "params_filename='WEIGHTS_FILE'" in notes[1]
    assert "put their file for WEIGHTS_FILE" in notes[2]


@pytest.mark.peers
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("loader", [0, 1], ids=["predictor", "executor"])
def test_the_advised_calls_load_the_model(tmp_path, peer_python, release, loader):
    notes = [advice(tmp_path / str(n), *names, release)[loader] for n, names in enumerate(LAYOUTS)]
    lines = ["import paddle"]
    if release == "1.8.5":
        lines += ["from paddle import fluid", "executor = fluid.Executor(fluid.CPUPlace())"]
    elif loader:
        lines += ["paddle.enable_static()", "executor = paddle.static.Executor()"]
    lines += [note.rpartition("call ")[2] for note in notes]
    flags = {"FLAGS_enable_pir_api": "0"} if "FLAGS_enable_pir_api=0" in notes[0] else {}
    command = [peer_python(release), "-c", "\n".join(lines)]
    done = subprocess.run(command, env=os.environ | flags, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""A model's files as every loader of Paddle takes them, in a folder of their own.

Paddle then writes nothing beside the user's model, and unpickles nothing that lies there.
"""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from oprun.programs.formats.weights import write
from oprun.programs.graph import Program
from oprun.programs.jobs import Tensor

from .store import needing_room


class Files(NamedTuple):
    model: Path
    weights: Path | None
    log: Path


def stage(
    program: Program, tensors: Mapping[str, Tensor], source: Path | None, folder: Path
) -> Files:
    """`tensors` has the weights, which came from `source` unless they were seeded."""
    model = folder / ("model.json" if program.is_pir else "model.pdmodel")
    weights = model.with_suffix(".pdiparams")
    with needing_room():
        folder.mkdir()
        model.write_bytes(program.encoded)
        if not program.weights:
            (folder / "__model__").symlink_to(model)
            return Files(model, None, model.with_suffix(".log"))
        if source is not None and source.is_file():
            weights.symlink_to(source.resolve())
        else:
            write(weights, [tensors[weight.name].array for weight in program.weights])
        if source is not None and Path(f"{source}.info").exists():
            # jit.load takes another path where this file is, so it gets a harmless one.
            facts = {"stop_gradient": False, "trainable": True}
            info = {weight.name: facts for weight in program.weights}
            Path(f"{weights}.info").write_bytes(pickle.dumps(info, protocol=2))
    return Files(model, weights, model.with_suffix(".log"))

"""Every rule fits its kernel, and every kernel has a rule, a case and its implementations."""

import functools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import oprun
from oprun import cases, catalog
from oprun.catalog import bind
from oprun.core import attributes
from oprun.core.errors import UnsupportedError
from oprun.core.kernel import parameters
from oprun.core.rule import Rule, Signature
from oprun.core.tensors import OPEN, Meta, dtypes
from oprun.devices import open_device
from tests.support import BUNDLED, ROOT, TUNED_KERNELS

SIGNATURES = [catalog.signature_of(rule) for group in catalog.rules().values() for rule in group]
KERNELS = list(catalog.kernels().values())
F32 = np.dtype("float32")


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.op)
def test_rule_fits_the_signature_in_order(signature):
    kernel, names = signature.kernel, signature.kernel_names
    assert tuple(names[slot] for slot in signature.inputs) == kernel.inputs
    assert tuple(names[slot] for slot in signature.outputs) == kernel.outputs
    assert [(names[attr.name], attr.type) for attr in signature.attrs] == list(kernel.attrs.items())
    for name, attr_type, default in signature.attrs:
        if default is not None:
            assert (
                attributes.stored(attributes.convert(name, default, attr_type), attr_type)
                == default
            )
    assert not set(signature.rule.ignored_attrs) & set(names)


@functools.cache
def ops_with_expected_values():
    return {cases.read_manifest(f)["op"] for f in BUNDLED if (f / "expected").is_dir()}


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernel_has_a_rule_and_a_case_with_expected_values(kernel):
    assert ops_with_expected_values() & set(catalog.ops_of(kernel))
    lods = {f"{name}_lod" for name in kernel.sequences}
    assert set(parameters(kernel, kernel.reference)) <= {
        *kernel.inputs,
        *kernel.attrs,
        *lods,
        "call",
    }


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("kernel", TUNED_KERNELS.values(), ids=TUNED_KERNELS)
def test_tuned_kernel_is_implemented_in_every_dtype_with_its_own_arguments(kernel, device):
    assert catalog.dtypes(kernel, device) == kernel.dtypes
    given = {*kernel.inputs, *kernel.attrs, *kernel.outputs, "card"}
    assert set(parameters(kernel, catalog.implementation(kernel, device).function)) <= given


def test_names_that_no_release_declares_line_up_with_the_declared_ones():
    for name in ("segment_pool", "segment_pool_grad", "maxout_grad"):
        guessed = Signature(Rule(name), catalog.kernels()[name], {}, {})
        assert guessed.kernel_names == catalog.signature(name).kernel_names


@pytest.mark.parametrize(
    ("op", "slot", "output"),
    [
        ("pool2d_grad_grad", "X", "Out"),
        ("pool2d_double_grad", "X", "Out"),
        ("pool2d_double_grad", "grad_x@GRAD", "grad_out@GRAD"),
    ],
)
def test_double_grad_under_each_name(op, slot, output):
    x = np.array([[[[1.0, 2.0], [3.0, 6.0]]]])
    result = oprun.run(op, {slot: x}, {"pooling_type": "avg", "ksize": [2, 2]}, "ref")
    assert {name: array.tolist() for name, array in result.items()} == {output: [[[[3.0]]]]}


def test_inference_needs_no_data_and_leaves_open_what_depends_on_it():
    inputs = {"X": Meta((10**9, 4), F32), "SegmentIds": Meta((10**9,), np.dtype("int64"))}
    outputs = bind("segment_pool", inputs, {"pooltype": "MEAN"}).outputs
    assert outputs == {"out": Meta((OPEN, 4), F32), "summed_ids": Meta((OPEN, 1), F32)}


def test_unsupported_combination_says_what_is_supported(monkeypatch):
    call = bind("transpose", {"X": np.zeros((2, 3), F32)}, {"axis": [1, 0]})
    narrowed = replace(catalog.implementation(call.kernel, "cpu"), dtypes=dtypes("int8 bool"))
    monkeypatch.setattr(catalog, "implementation", lambda *_: narrowed)
    with pytest.raises(UnsupportedError, match="for float32; it takes int8, bool"):
        open_device("cpu").run(call)
    monkeypatch.setattr(catalog, "implementation", lambda *_: None)
    with pytest.raises(UnsupportedError, match=r"no transpose kernel; ref has one$"):
        open_device("cpu").run(call)


def test_root_folders_load_only_as_subpackages():
    script = """
import importlib, pkgutil, sys
import oprun
for root in ("cli", "ops", "mappings", "fixtures"):
    package = importlib.import_module(f"oprun.{root}")
    for module in pkgutil.walk_packages(package.__path__, f"oprun.{root}."):
        importlib.import_module(module.name)
print(*sorted({"cli", "ops", "mappings", "fixtures", "oprun.ops.pool.cpu"} & set(sys.modules)))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert loaded.split() == ["oprun.ops.pool.cpu"]


def test_tuned_kernels_never_import_a_reference():
    tuned = [*ROOT.glob("ops/*/[cg]pu.py"), *ROOT.glob("ops/*/[cg]pu/*.py")]
    imports = [line for path in tuned for line in path.read_text().splitlines() if "import" in line]
    assert imports
    assert not [line for line in imports if "reference" in line]

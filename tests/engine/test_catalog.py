"""Every rule fits its kernel, and every kernel has a rule, a case and its implementations."""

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
from oprun.core.rule import default_rule
from oprun.core.tensors import OPEN, Meta, dtypes
from oprun.devices import open_device
from tests.support import BUNDLED, ROOT

RULES = [rule for variants in catalog.rules().values() for rule in variants]
KERNELS = list(catalog.kernels().values())
F32 = np.dtype("float32")


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.op)
def test_rule_fits_the_signature_in_order(rule):
    kernel, names = rule.kernel, rule.kernel_names
    assert tuple(names[slot] for slot in rule.inputs) == kernel.inputs
    assert tuple(names[slot] for slot in rule.outputs) == kernel.outputs
    assert [(names[attr.name], attr.type) for attr in rule.attrs] == list(kernel.attrs.items())
    for name, attr_type, default in rule.attrs:
        assert default is None or attributes.convert(name, default, attr_type) == default
    assert not set(rule.ignored_attrs) & set(names)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernel_has_a_rule_and_a_case_with_expected_values(kernel):
    assert catalog.signature(kernel.name).kernel == kernel.name
    checked = {cases.read_manifest(f)["op"] for f in BUNDLED if (f / "expected").is_dir()}
    assert checked & set(catalog.names_of(kernel.name))


@pytest.mark.parametrize("module", ["reference", "cpu", "gpu"])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_kernel_is_implemented_in_every_dtype_with_its_own_arguments(kernel, module):
    assert catalog.dtypes(kernel, module) == kernel.dtypes
    given = {*kernel.inputs, *kernel.attrs}
    if module != "reference":
        given |= {*kernel.outputs, "card"}
    assert set(parameters(kernel, catalog.implementation(kernel, module).function)) <= given


def test_default_rule_lines_up_with_the_declared_one():
    for name in ("segment_pool", "segment_pool_grad", "maxout_grad"):
        default, declared = default_rule(catalog.kernels()[name]), catalog.signature(name)
        assert default.kernel_names == declared.kernel_names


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
    inputs = {"x": Meta((10**9, 4), F32), "segment_ids": Meta((10**9,), np.dtype("int64"))}
    outputs = catalog.kernels()["segment_pool"].infer_outputs(inputs, {"pooltype": "MEAN"})
    assert outputs == {"out": ((OPEN, 4), F32), "summed_ids": ((OPEN, 1), F32)}


def test_unsupported_combination_says_what_is_supported(monkeypatch):
    call = bind("transpose", {"X": np.zeros((2, 3), F32)}, {"axis": [1, 0]})
    real = catalog.implementation
    narrowed = replace(
        real(catalog.kernels()["transpose"], "reference"), dtypes=dtypes("int8 bool")
    )
    monkeypatch.setattr(catalog, "implementation", lambda *_: narrowed)
    with pytest.raises(UnsupportedError, match="for float32; it takes int8, bool"):
        open_device("ref").run(call)
    monkeypatch.setattr(
        catalog, "implementation", lambda k, m: real(k, m) if k.name == "renorm" else None
    )
    with pytest.raises(UnsupportedError, match=r"no transpose kernel; it has renorm$"):
        open_device("ref").run(call)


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
    tuned = [*ROOT.glob("ops/**/cpu*.py"), *ROOT.glob("ops/**/gpu*.py")]
    imports = [line for path in tuned for line in path.read_text().splitlines() if "import" in line]
    assert imports
    assert not [line for line in imports if "reference" in line]

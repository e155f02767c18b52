import shutil
from pathlib import Path

import numpy as np
import pytest

from oprun import cases
from oprun.core.tensors import BFLOAT16
from oprun.core.tolerance import Override
from tests.support import assert_refused, oprun, oprun_json

HEADER = """
import os, sys, unittest
import numpy as np
import paddle
from paddle.base import core
from tests.op_test import OpTest, convert_float_to_uint16, skip_check_grad_ci
from decorator_helper import prog_scope

paddle.enable_static()

class Base(OpTest):
    checking = {}
    def test_check_output(self):
        self.check_output_with_place(paddle.CustomPlace("npu", 0), **self.checking)
"""
GOOD = """
class Transpose(Base):
    checking = {"atol": 0.25}
    def setUp(self):
        self.op_type, self.x = "transpose2", np.random.rand(2, 3).astype("float32")
        self.inputs, self.attrs = {"X": self.x}, {"axis": (1, 0), "of_the_python_function": 1}
        self.outputs = {"Out": self.x.T.astype("float64") + 0.2, "XShape": self.x}
    def test_check_grad(self):
        self.check_grad(["X"], "Out", user_defined_grads=[np.full((2, 3), 1 / 6)])
    def test_numeric_grad(self):
        self.check_grad(["X"], "Out")

class Split(Base):
    def setUp(self):
        self.op_type, x = "split", np.arange(4.0)
        self.inputs, self.attrs = {"X": x}, {"num": 2, "axis": 0}
        self.outputs = {"Out": [("left", x[:2]), ("right", x[2:])]}
    def test_check_grad(self):
        self.check_grad(["X"], ["right"], user_defined_grads=[np.array([0, 0, 3.0, 4.0])],
                        user_defined_grad_outputs=[np.array([3.0, 4.0])])

class Concat(Base):
    def setUp(self):
        self.op_type, x = "concat", np.arange(12)
        self.inputs = {"X": [(f"x{n}", x[n : n + 1]) for n in range(12)]}
        self.attrs, self.outputs = {"axis": 0}, {"Out": x}

class Sequences(Base):
    def setUp(self):
        self.op_type, x = "sequence_pool", np.float32([[1], [2], [4]])
        self.inputs, self.attrs = {"X": (x, [[2, 1]])}, {"pooltype": "SUM"}
        self.outputs = {"Out": np.float32([[3], [4]])}

@unittest.skipIf(not core.is_compiled_with_cuda(), "needs a card")
class Half(Base):
    def setUp(self):
        self.op_type, x = "cast", np.float32([1.5, -3])
        kinds = core.VarDesc.VarType
        self.attrs = {"in_dtype": int(kinds.FP32), "out_dtype": int(kinds.BF16)}
        self.inputs, self.outputs = {"X": x}, {"Out": convert_float_to_uint16(x)}

@skip_check_grad_ci(reason="none")
class Unchecked(Base):
    checking = {"no_check_set": ["Indices"]}
    def setUp(self):
        self.op_type, x = "top_k_v2", np.float32([1, 5, 5])
        self.inputs, self.attrs = {"X": x}, {"k": 1}
        self.outputs = {"Out": x[1:2], "Indices": np.array([-7])}

class Unmapped(Base):
    def setUp(self):
        self.op_type, x = "stanh", np.random.rand(3).astype("float32")
        self.inputs, self.attrs = {"X": x}, {"scale_a": 2, "scale_b": 0.5}
        self.outputs = {"Out": 0.5 * np.tanh(2 * x.astype("float64"))}

class OfTheApi(unittest.TestCase):
    @prog_scope()
    def test_nothing(self):
        os._exit(3)
"""
BAD = """
class Raises(Base):
    def setUp(self):
        raise ValueError("no such shape")

class Crashes(Base):
    def setUp(self):
        os.abort()

class NeedsPaddle(Base):
    def setUp(self):
        paddle.disable_static()
        self.op_type, x = "relu", paddle.to_tensor([-1.0, 2.0]).numpy()
        self.inputs, self.outputs = {"X": x}, {"Out": np.maximum(x, 0)}

@unittest.skip("is broken")
class Skipped(NeedsPaddle):
    pass

class Wrong(Base):
    def setUp(self):
        self.op_type, x = "relu", np.float32([-1, 2])
        self.inputs, self.outputs = {"X": x}, {"Out": x}
"""


def write(folder, name, body):
    (folder / name).write_text(f"{HEADER}{body}\ndel Base\n")
    return folder / name


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    outcome = oprun("import-tests", write(folder, "test_ops.py", GOOD), "-o", folder / "cases")
    assert outcome.exit_code == 0, outcome.output
    assert "9 cases from 7 of 7 OpTest classes" in outcome.stdout
    assert "left out of_the_python_function" in outcome.stdout
    return folder / "cases"


def load(imported, op, name):
    return cases.load(imported / op / f"test_ops.{name}")


def test_the_cases_pass_on_ref_or_are_left_to_paddle(imported):
    status, document = oprun_json("verify-all", imported, "-d", "ref")
    skipped = {result["op"] for result in document["results"] if result["status"] != "pass"}
    assert (status, skipped) == (0, {"stanh", "split_grad"})


def test_lists_sequences_and_bfloat16_keep_their_meaning(imported):
    assert load(imported, "concat", "Concat").call.inputs["X.10"] == [10]
    assert load(imported, "split", "Split").expected["Out.1"].tolist() == [2, 3]
    assert load(imported, "sequence_pool", "Sequences").call.lod == {"X": [[0, 2, 3]]}
    half = load(imported, "cast", "Half")
    assert (half.expected["Out"].dtype, half.tolerance) == (BFLOAT16, Override(0.01, 0.03))


def test_a_gradient_case_has_the_forward_values_and_the_gradient_of_a_mean(imported):
    forward, grad = (load(imported, op, "Transpose") for op in ("transpose2", "transpose2_grad"))
    assert np.array_equal(forward.call.x, np.float32(np.random.RandomState(123).rand(2, 3)))
    assert np.array_equal(grad.call.inputs["Out@GRAD"], np.full((3, 2), 1 / 6, np.float32))
    assert load(imported, "split_grad", "Split").call.inputs["Out@GRAD.0"].tolist() == [0, 0]


def test_the_cases_tolerance_holds_unless_the_command_names_one(imported):
    folder = imported / "transpose2"
    assert load(imported, "transpose2", "Transpose").tolerance == Override(1e-5, 0.25)
    assert oprun("verify-all", folder, "-d", "ref", "--atol", 0.1).exit_code == 1


def test_an_output_that_the_test_does_not_check_is_not_compared_with_ref(imported, here):
    Path("k.py").write_text("def topk(x, **_): return x[2:], x[2:].astype('int64') - 3")
    assert oprun("verify-all", imported / "top_k_v2", "-d", "k.py").exit_code == 0


@pytest.mark.parametrize(
    ("line", "fragment"),
    [("atol = -1", "0 or more"), ("atol = true", "a number"), ("ignored = ['Out']", "is ignored")],
)
def test_a_slip_in_the_new_keys_is_refused(imported, here, line, fragment):
    shutil.copytree(imported / "concat" / "test_ops.Concat", "case")
    Path("case/case.toml").write_text(f"op = 'concat'\n{line}\n[attrs]\naxis = 0")
    assert_refused(oprun("verify-all", "case", "-d", "ref"), fragment)


def test_each_class_that_is_not_taken_is_named_and_the_rest_still_are(here):
    write(here, "test_bad.py", BAD)
    Path("test_broken.py").write_text("class")
    status, document = oprun_json("import-tests", ".", "-o", "cases")
    reasons = {r["case"]: r["reason"] for r in document["results"] if r["status"] == "skipped"}
    fragments = {
        "test_bad.Raises": "no such shape (test_bad.py, line",
        "test_bad.Crashes": "SIGABRT",
        "test_bad.NeedsPaddle": "needs paddle.to_tensor",
        "test_bad.Skipped": "is broken",
        "test_broken.py": "SyntaxError",
    }
    assert (status, reasons.keys()) == (1, fragments.keys())
    assert all(fragment in reasons[name] for name, fragment in fragments.items())
    assert oprun("verify-all", "cases", "-d", "ref").exit_code == 1
    assert_refused(oprun("import-tests", ".", "-o", "cases"), "--force")


def test_the_help_warns_and_a_missing_file_is_refused(here):
    assert "A test file is a program" in oprun("import-tests", "--help").stdout
    assert_refused(oprun("import-tests", "test_gone.py", "-o", "cases"), "test_gone.py")


@pytest.mark.peers
def test_paddle_runs_what_has_no_mapping_and_can_be_lent(imported, here, peer_python):
    python = peer_python("3.3.1")
    shutil.copytree(imported / "stanh", "cases/stanh")
    shutil.copytree(imported / "split_grad", "cases/split_grad")
    shutil.copytree(imported / "split_grad", "cases/spoiled")
    np.save("cases/spoiled/test_ops.Split/expected/X@GRAD.npy", np.array([3.0, 4, 0, 0]))
    _, document = oprun_json("verify-all", "cases", "-d", f"paddle@{python}")
    assert [result["status"] for result in document["results"]] == ["pass", "mismatch", "pass"]

    oprun("import-tests", write(here, "test_bad.py", BAD), "-o", "lent", "--python", python)
    assert cases.load(Path("lent/relu/test_bad.NeedsPaddle")).expected["Out"].tolist() == [0, 2]

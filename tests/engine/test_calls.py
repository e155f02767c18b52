"""Lists, ops with no inputs, held attributes, sequence offsets and the default device."""

from dataclasses import replace

import numpy as np
import pytest

import oprun
from oprun import cases, catalog
from oprun.cases import Case
from oprun.catalog import bind
from oprun.core.call import Call
from oprun.core.rule import Signature
from oprun.devices import open_device
from oprun.devices.cpu_routines import is_repeatable
from tests.support import assert_refused, oprun_json
from tests.support import oprun as command

PARTS = [np.full(1, place, np.float32) for place in range(12)]
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)
SUM = {"pooltype": "SUM"}


def int32(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("given", [list, tuple])
def test_a_slot_of_several_tensors_is_a_list(given):
    joined = oprun.run("concat", {"X": given(PARTS)})["Out"]
    assert joined.tolist() == list(range(12))
    split = oprun.run("split", {"X": joined}, {"num": 12})["Out"]
    assert [part.tolist() for part in split] == [[place] for place in range(12)]
    oprun.assert_matches("split", {"X": joined}, {"num": 12}, {"Out": given(PARTS)})


@pytest.mark.parametrize("wrong", [PARTS[::-1], PARTS[:-1], [*PARTS, PARTS[0]]])
def test_a_list_in_another_order_or_of_another_length_does_not_match(wrong):
    with pytest.raises((AssertionError, oprun.InputError), match=r"Out\.\d+"):
        oprun.assert_matches("split", {"X": np.concatenate(PARTS)}, {"num": 12}, {"Out": wrong})


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("concat", {"X": []}, "input X is required"),
        ("concat", {"X": [ROWS, [1.0]]}, r"X\.1 must be a NumPy array"),
        ("concat", {"X.0": ROWS, "X.2": ROWS}, "no gap"),
        ("concat", {"X": ROWS, "X.1": ROWS}, "no gap"),
        ("relu", {"X": [ROWS]}, "X must be a NumPy array"),
        ("relu", {"X.0": ROWS}, "unknown input 'X.0'"),
    ],
)
def test_a_bad_list_is_named(op, inputs, message):
    with pytest.raises(oprun.InputError, match=message):
        oprun.run(op, inputs)


def test_lists_on_the_command_line(here):
    np.save("a.npy", ROWS), np.save("b.npy", -ROWS)
    assert command("concat", "-iX.1=b.npy", "-iX.0=a.npy", "-o", "joined").exit_code == 0
    assert np.array_equal(np.load("joined/Out.npy"), [*ROWS, *-ROWS])
    assert command("split", "-iX=joined/Out.npy", "-anum=2", "-o", "parts").exit_code == 0
    assert np.array_equal(np.load("parts/Out.1.npy"), -ROWS)
    assert_refused(command("concat", "-iX.1=b.npy"), "X.0")


@pytest.fixture
def list_cases(here):
    joined, numbered = np.concatenate(PARTS), dict(enumerate(PARTS))
    parts = {f"Out.{place}": part for place, part in numbered.items()}
    cases.save(Case("", bind("concat", {"X": PARTS}, {}), {"Out": joined}), here / "all/concat")
    cases.save(Case("", bind("split", {"X": joined}, {"num": 12}), parts), here / "all/split")
    return here / "all"


def test_lists_in_cases(list_cases):
    assert (list_cases / "concat/X.11.npy").exists()
    assert oprun_json("verify-all", list_cases, "-d", "ref")[1]["summary"] == {"pass": 2}
    np.save(list_cases / "split/expected/Out.10.npy", PARTS[0])
    assert command("verify-all", list_cases, "-d", "ref").exit_code == 1
    (list_cases / "concat/X.3.npy").unlink()
    assert command("verify-all", list_cases, "-d", "ref").exit_code == 2


def test_an_expected_tensor_beyond_the_end_of_a_list_is_no_pass(list_cases):
    np.save(list_cases / "split/expected/Out.12.npy", PARTS[0])
    assert command("verify-all", list_cases / "split", "-d", "ref").exit_code == 2


@pytest.mark.parametrize(("step", "status"), [(1, "pass"), (-1, "mismatch")])
def test_lists_in_kernel_files(list_cases, here, step, status):
    (here / "mine.py").write_text(
        "import numpy as np\n"
        f"def concat(x, axis): return np.concatenate(x[::{step}], axis)\n"
        f"def split(x, sections, num, axis): return np.split(x.copy(), num, axis)[::{step}]\n"
    )
    assert oprun_json("verify-all", list_cases, "-d", "mine.py")[1]["summary"] == {status: 2}


def test_an_op_with_no_inputs(here):
    out = oprun.run("fill_constant", {}, {"shape": [2], "value": 3.0, "dtype": "int64"})["Out"]
    assert (out.tolist(), out.dtype) == ([3, 3], np.int64)
    assert command("fill_constant", "-ashape=2", "-avalue=1.5", "-o", "out").exit_code == 0
    assert np.load("out/Out.npy").tolist() == [1.5, 1.5]
    call = bind("fill_constant", {}, {"shape": [], "value": 2.0})
    cases.save(Case("", call, {"Out": np.array(2, np.float32)}), here / "case")
    (here / "mine.py").write_text(
        "from numpy import full as f\ndef full(shape, value, dtype): return f(shape, value, dtype)"
    )
    assert oprun_json("verify-all", "case", "-dref", "-dmine.py")[1]["summary"] == {"pass": 2}


def test_a_tensor_overrules_the_attribute_that_it_holds():
    def shape(**held):
        return oprun.run("reshape2", {"X": ROWS, **held}, {"shape": [6]})["Out"].shape

    assert shape() == (6,)
    assert shape(Shape=int32(2, 3)) == (2, 3)
    assert shape(Shape=int32(2, 3), ShapeTensor=[int32(1), int32(-1)]) == (1, 6)
    with pytest.raises(oprun.InputError, match="Shape must be int32 or int64"):
        shape(Shape=np.array([2.0, 3.0]))


def test_cpu_keeps_no_plan_that_rests_on_a_held_attribute():
    plain = catalog.signature("transpose")
    rule = replace(plain.rule, held={"axis": ("Perm",)})
    holding = Signature(rule, plain.kernel, plain.declared, plain.forward)
    assert not is_repeatable(Call("transpose", {"X": ROWS, "Perm": int32(1, 0)}, {}, holding))


def test_sequence_offsets(here):
    lod = {"X": [[0, 1, 3]]}
    out = oprun.run("sequence_pool", {"X": ROWS}, SUM, lod=lod)["Out"]
    assert out.tolist() == [[0, 1], [6, 8]]
    call = bind("sequence_pool", {"X": ROWS}, SUM, lod=lod)
    cases.save(Case("", call, {"Out": out}), here / "case")
    assert cases.load(here / "case").call.lod == lod
    assert command("verify-all", "case", "-d", "ref").exit_code == 0


@pytest.mark.parametrize(
    ("lod", "message"),
    [
        ({"X": [[0, 1, 4]]}, "must rise from 0 to 3"),
        ({"X": [[0, 2, 1, 3]]}, "must rise"),
        ({"X": [0, 3]}, "a list of lists"),
        ({"Y": [[0, 3]]}, "lod for Y"),
        ([[0, 3]], "lod must be a dict"),
    ],
)
def test_bad_offsets_are_named(lod, message):
    with pytest.raises(oprun.InputError, match=message):
        oprun.run("sequence_pool", {"X": ROWS}, SUM, lod=lod)


def test_outputs_are_bound_by_name():
    plain = catalog.signature("max_pool2d_with_index")

    def run(reference):
        signature = Signature(plain.rule, replace(plain.kernel, reference=reference), {}, {})
        call = Call(
            plain.op, {"X": ROWS[None, None]}, plain.typed_attrs({"ksize": [3, 2]}), signature
        )
        return {slot: x.item() for slot, x in open_device("ref").run(call).items()}

    out, mask = np.full((1, 1, 1, 1), 5), np.full((1, 1, 1, 1), 9)
    assert run(lambda: {"mask": mask, "out": out}) == {"Out": 5, "Mask": 9}
    with pytest.raises(TypeError, match="as a dict by name"):
        run(lambda: (mask, out))


def test_the_default_device_follows_the_op_and_a_named_one_never_falls_back(here):
    for op, device in (("relu", "ref"), ("transpose", "cpu")):
        assert {result["device"] for result in oprun_json(op)[1]["results"]} == {device}
    assert oprun.run("relu", {"X": -ROWS})["Out"].max() == 0
    with pytest.raises(oprun.InputError, match="cpu has no relu kernel; ref has one"):
        oprun.run("relu", {"X": ROWS}, device="cpu")
    assert command("relu", "-d", "cpu").exit_code == 1
    assert command("verify-all", "-k", "relu/", "-d", "ref", "-d", "cpu").exit_code == 1
    folders = [cases.bundled_folder() / name for name in ("relu", "transpose/matrix_float32")]
    status, document = oprun_json("record", *folders, "-o", "golden")
    devices = {(result["op"], result["device"]) for result in document["results"]}
    assert (status, devices) == (0, {("relu", "ref"), ("transpose", "cpu")})

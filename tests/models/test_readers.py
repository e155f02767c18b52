import bz2
import contextlib
import io
import json
import lzma
import pickle
import shutil
import tarfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oprun import InputError
from oprun.checks.scan.run import Scan
from oprun.programs import graph
from oprun.programs.formats import schema, weights
from oprun.programs.loading import load
from oprun.releases import targets
from oprun.reports import json as json_report
from oprun.results import Run

from .building import EXPORTED, SAVED, Builder, one_op

COUNTS = json.loads((SAVED / "counts.json").read_text())
DESCS = [SAVED / "mixed_ops.pdmodel", SAVED / "train_step.pdmodel", EXPORTED / "unet_v2.pdmodel"]
PIRS = [SAVED / "mixed_ops_pir.json", EXPORTED / "gradients_v3.json", EXPORTED / "unet_v3.json"]
APPLE_DOUBLE = b"\0\x05\x16\x07\0\x02\0\0Mac OS X"
ODD_NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 5, 17, 2**20, 2**31 - 1]


@pytest.mark.parametrize("name", COUNTS)
def test_op_counts_are_paddles_own(name):
    assert Counter(op.type for op in load(SAVED / name).ops) == COUNTS[name]


def test_inputs_go_by_column_and_the_writer_is_read():
    program = load(SAVED / "mixed_ops.pdmodel")
    assert list(program.inputs) == ["x", "table", "index", "ids", "out_h", "flag"]
    assert (program.writer, load(SAVED / "convnet_v1").writer) == ("2.6.2", "1.8.5")
    assert list(load(SAVED / "train_step.pdmodel").inputs) == ["image", "label"]


def test_a_body_sees_its_own_variable_before_its_parents(tmp_path):
    builder = Builder()
    body = builder.block(0)
    builder.variable("x", [1])
    builder.variable("outer", [3])
    builder.variable("x", [2], block=body)
    builder.op("sum", {"X": "x,outer"}, {}, block=body).op("while", {}, {}, sub_block=("block", 1))
    inner, owner = load(builder.save(tmp_path)).ops
    assert [variable.shape for variable in inner.reads] == [(2,), (3,)]
    assert (inner.place, owner.place) == ("1.0", "0")


def test_a_program_is_found_by_folder_or_prefix(tmp_path):
    shutil.copy(SAVED / "mixed_ops_pir.json", tmp_path / "net.json")
    (tmp_path / "config.json").write_text("{}")
    assert load(tmp_path).path == load(tmp_path / "net").path == tmp_path / "net.json"
    shutil.copy(SAVED / "resnet18.pdmodel", tmp_path)
    with pytest.raises(InputError, match="several programs"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("inference.pdmodel", DESCS[0]),
        ("INFERENCE.PDMODEL", DESCS[0]),
        ("__MODEL__", DESCS[0]),
        ("Model", DESCS[0]),
        ("NET.JSON", PIRS[0]),
    ],
)
def test_a_program_is_found_in_any_case_and_beside_macos_notes(tmp_path, name, source):
    path = shutil.copy(source, tmp_path / name)
    (tmp_path / f"._{name}").write_bytes(APPLE_DOUBLE)
    (tmp_path / "CONFIG.JSON").write_text("{}")
    assert load(tmp_path).path == load(path.with_suffix("")).path == path


def tar_of(path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(path, path.name)
    return packed.getvalue()


def test_a_folder_with_only_an_archive_names_it(tmp_path):
    (tmp_path / "det.tar").write_bytes(tar_of(DESCS[0]))
    with pytest.raises(InputError, match=r"unpack det\.tar first"):
        load(tmp_path)


def test_a_desc_whose_second_byte_is_a_brace_is_no_json(tmp_path):
    for length in range(1, 130):
        path = one_op("r" * length, [1]).save(tmp_path)
        if path.read_bytes().startswith(b"\n{"):
            assert load(path).ops[0].type == "r" * length
            return
    pytest.fail("no block was 123 bytes long")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        ((EXPORTED / "nhwc_v1/params").read_bytes(), "it holds weights"),
        (pickle.dumps({"w": 1}), "pickle"),
        (DESCS[0].read_bytes()[:5000], "cut short"),
        (PIRS[0].read_bytes()[:5000], "cut short"),
        (b'{"hidden_size": 768}', 'no "base_code"'),
        (b'{"base_code": {"magic": "pir"}, "program": {}}', "no ops"),
        (b"[1, 2]", "neither a ProgramDesc nor PIR JSON"),
        (b"\x08\x07\x12\x07pytorch", "neither a ProgramDesc nor PIR JSON"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (tar_of(DESCS[0]), "tar archive; unpack"),
        (bz2.compress(b"model"), "bzip2 archive; unpack"),
        (lzma.compress(b"model"), "xz archive; unpack"),
        (APPLE_DOUBLE, "macOS"),
        (b'{"a":' * 100_000, "nested too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_or_damaged_file_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "file")


def nested_desc(depth):
    builder = Builder()
    block = builder.root
    for number in range(1, depth):
        builder.op("while", {}, {}, block=block, sub_block=("block", number))
        block = builder.block(number - 1)
    return builder


def nested_pir(depth):
    body = {"#": "1.relu"}
    for _ in range(depth):
        body = {"#": "1.if", "regions": [{"blocks": [{"ops": [body]}]}]}
    return json.dumps({"base_code": {"magic": "pir"}, "program": body})


def test_nesting_is_limited(tmp_path):
    assert len(load(nested_desc(graph.MAX_DEPTH).save(tmp_path)).ops) == graph.MAX_DEPTH - 1
    with pytest.raises(InputError, match="64 levels of nested blocks"):
        load(nested_desc(5000).save(tmp_path))
    path = tmp_path / "deep.json"
    path.write_text(nested_pir(graph.MAX_DEPTH))
    assert len(load(path).ops) == graph.MAX_DEPTH
    path.write_text(nested_pir(graph.MAX_DEPTH + 1))
    with pytest.raises(InputError, match="64 levels of nested blocks"):
        load(path)


def test_blocks_that_hold_each_other_end(tmp_path):
    builder = nested_desc(2)
    builder.op("while", {}, {}, block=builder.message.blocks[1], sub_block=("block", 0))
    assert len(load(builder.save(tmp_path)).ops) == 2
    builder.message.blocks[1].parent = 1
    with pytest.raises(InputError, match="block 1 has block 1 as its parent"):
        load(builder.save(tmp_path))


def test_size_is_limited(tmp_path):
    path = tmp_path / "big"
    with path.open("wb") as file:
        file.write(b"\n")
        file.truncate(graph.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 256 MiB"):
        load(path)
    path.write_bytes(b"\n\0" * (graph.MAX_BLOCKS + 1))
    with pytest.raises(InputError, match="more than 100,000 blocks"):
        load(path)
    path.write_bytes((b"\n\x7e" + b"\x22\0" * 63) * (graph.MAX_OPS // 63 + 1))
    with pytest.raises(InputError, match="more than 1,000,000 ops"):
        load(path)
    with pytest.raises(InputError, match="more than 32 dimensions"):
        load(one_op("relu", [1] * 33).save(tmp_path))


@pytest.fixture(scope="module")
def scan_or_refuse(tmp_path_factory):
    """Anything but a report or an `InputError` fails the test."""
    path = tmp_path_factory.mktemp("mutated") / "model"

    def attempt(content):
        path.write_bytes(content)
        with contextlib.suppress(InputError):
            program = load(path)
            shapes = {
                name: tuple(30 if size < 0 else size for size in variable.shape)
                for name, variable in list(program.inputs.items())[: len(content) % 2]
                if variable.shape is not None
            }
            scan = Scan(program, targets.release("2.3"), targets.release("3.3.1"), shapes)
            report = json_report.render(Run("scan", scan.results, notes=scan.notes()))
            assert len(json.loads(report)["results"]) == len(program.ops)

    return attempt


@settings(max_examples=200)
@given(st.sampled_from(DESCS + PIRS), st.randoms(use_true_random=True))
def test_mutated_bytes(scan_or_refuse, path, random):
    content = bytearray(path.read_bytes())
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(content))
        content[at : at + random.choice([1, 1, 1, 1, 0, 40])] = random.randbytes(1)
    scan_or_refuse(bytes(content))


@pytest.mark.sweep
@settings(max_examples=150)
@given(st.sampled_from(DESCS), st.randoms(use_true_random=True))
def test_mutated_desc_fields(scan_or_refuse, path, random):
    message = schema.message("Program", path.read_bytes())
    ops = [op for block in message.blocks for op in block.ops]
    attrs = [attr for op in ops for attr in op.attrs if not attr.name.startswith((b"op_", b"with"))]
    lists = [variable.type.dense.tensor.shape for variable in message.blocks[0].variables]
    lists += [attr.int32s for attr in attrs if attr.int32s]
    for _ in range(random.randint(1, 6)):
        numbers, attr, op = random.choice(lists), random.choice(attrs), random.choice(ops)
        numbers[random.randint(0, 4) : random.randint(0, 5)] = [random.choice(ODD_NUMBERS)]
        attr.int32 = random.choice(ODD_NUMBERS)
        attr.kind = random.choice([attr.kind, random.choice([0, 1, 2, 3, 4, 5, 6, 13, 14, 16])])
        op.type = random.choice([op, op, random.choice(ops)]).type
        del random.choice(ops).inputs[random.randint(0, 4) :]
    scan_or_refuse(message.SerializeToString())


def places_in(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places_in(holder[key])


@pytest.mark.sweep
@settings(max_examples=200)
@given(st.sampled_from(PIRS), st.randoms(use_true_random=True))
def test_mutated_pir_values(scan_or_refuse, path, random):
    document = json.loads(path.read_text())
    places = list(places_in(document))
    odd = [*ODD_NUMBERS, 10**30, 0.5, float("nan"), None, True, "", "\ud800", [], {}, [[1]]]
    for holder, key in random.sample(places, random.randint(1, 8)):
        alike = [h[k] for h, k in places if k == key and isinstance(h[k], str | int)]
        holder[key] = random.choice(random.choice([odd, alike or odd]))
    scan_or_refuse(json.dumps(document).encode())


def saved_tensor(array, dtype=schema.FLOAT32):
    header = schema.message("Tensor")
    header.dtype = dtype
    header.shape.extend(array.shape)
    encoded = header.SerializeToString()
    return bytes(16) + len(encoded).to_bytes(4, "little") + encoded + array.tobytes()


def program_with_weight(folder, name="w"):
    builder = one_op("relu", [1])
    builder.variable(name, [2, 3], weight=True)
    return load(builder.save(folder))


def test_combined_weights_of_a_real_release_are_read():
    program = load(EXPORTED / "nhwc_v1")
    loaded = {v.name: x for v, x in weights.load(program, weights.find(program)).items()}
    assert {name: x.shape for name, x in loaded.items()} == {
        variable.name: variable.shape for variable in program.weights
    }
    # As Paddle initialises them: the bias, the scale, the mean and the variance.
    norm = [loaded[f"batch_norm_0.{name}"] for name in ("b_0", "w_0", "w_1", "w_2")]
    assert [set(values) for values in norm] == [{0}, {1}, {0}, {1}]


def test_separate_weights_are_read(tmp_path):
    program, weight = program_with_weight(tmp_path), np.arange(6, dtype="f4").reshape(2, 3)
    assert weights.find(program) is None
    (tmp_path / "w").write_bytes(saved_tensor(weight))
    (found,) = weights.load(program, weights.find(program)).values()
    np.testing.assert_array_equal(found, weight)


@pytest.mark.parametrize(
    ("dtype", "number", "pir_name"),
    [
        ("float8_e4m3fn", 32, "f8e4m3fn"),
        ("float8_e5m2", 33, "f8e5m2"),
        ("uint16", 36, "ui16"),
        ("uint32", 37, "ui32"),
        ("uint64", 38, "ui64"),
    ],
)
def test_later_dtypes_are_read(tmp_path, dtype, number, pir_name):
    builder, weight = one_op("relu", [1]), np.arange(6).reshape(2, 3).astype(dtype)
    builder.variable("w", [2, 3], weight=True)
    builder.root.variables[-1].type.dense.tensor.dtype = number
    (tmp_path / "params").write_bytes(saved_tensor(weight, number))
    ((variable, found),) = weights.load(load(builder.save(tmp_path)), tmp_path / "params").items()
    assert (variable.dtype, found.dtype, found.tobytes()) == (dtype, dtype, weight.tobytes())

    (tmp_path / "net.json").write_text(PIRS[0].read_text().replace("t_f32", f"t_{pir_name}"))
    assert load(tmp_path / "net.json").inputs["x"].dtype == dtype


WEIGHT = saved_tensor(np.zeros((2, 3), "f4"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"w": 0}), "pickle, which is never loaded"),
        (b"", "ends inside w"),
        (WEIGHT[:-1], "ends inside w"),
        (WEIGHT * 2, "more tensors"),
        (saved_tensor(np.zeros((3, 2), "f4")), "w is 3x2 there, and 2x3 in the program"),
        (b"x" * 100, "no tensor begins"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_weights_are_refused(tmp_path, content, cause):
    (tmp_path / "params").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        weights.load(program_with_weight(tmp_path), tmp_path / "params")


def test_a_weights_name_cannot_leave_the_folder(tmp_path):
    (tmp_path / "outside").write_bytes(WEIGHT)
    (folder := tmp_path / "model").mkdir()
    for name in ("../outside", str(tmp_path / "outside")):
        with pytest.raises(InputError, match="has no file for the weight"):
            weights.load(program_with_weight(folder, name), folder)

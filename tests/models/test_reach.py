"""A scan flags the differences that get to an output, at their source, and no others."""

import pytest

from oprun.checks.scan.run import Request, scan

from .building import EXPORTED, SAVED, Builder, one_op


def flagged(model, old=None, new="3.3.1", **options):
    request = Request(new, old, routes=("executor",), **options)
    return [r for r in scan(model, request).results if r.status != "same"]


def verdicts(*arguments, **options):
    return [(result.op, result.status) for result in flagged(*arguments, **options)]


def program(folder, inputs, *ops, version=1008005):
    """Each op is a type, its inputs, its outputs and attributes. The last `y` is fetched."""
    builder = Builder(version)
    for name, (shape, dtype) in inputs.items():
        builder.variable(name, shape, dtype)
    for op_type, reads, writes, attrs in ops:
        for name in writes.values():
            builder.variable(name, [-1])
        builder.op(op_type, reads, writes, **attrs)
    return builder.op("fetch", {"X": "y"}, {}).save(folder)


X = {"x": ([-1, 4, 6], "float32")}
MEAN = "reduce_mean", {"X": "x"}, {"Out": "m"}, {"reduce_all": True}


@pytest.mark.parametrize(
    "model",
    [
        *(SAVED / name for name in ("resnet18.pdmodel", "squeezenet1_1.pdmodel")),
        *(EXPORTED / f"{name}.pdmodel" for name in ("decoder_v2", "gru_v1", "unet_v2")),
        *(EXPORTED / f"{name}.pdmodel" for name in ("scalar_sizes_v1", "arrays_v1")),
        SAVED / "mixed_ops_pir.json",
        EXPORTED / "many_ops_v3",
    ],
    ids=lambda path: path.name,
)
def test_a_model_that_does_not_change_is_clean(model):
    assert flagged(model) == []


@pytest.mark.parametrize(
    ("model", "op", "status", "words"),
    [
        ("reversed_slice_v2.pdmodel", "strided_slice", "changed", "to the shape ?x4x10x10"),
        ("relu6_threshold_v1.pdmodel", "relu6", "changed", "values change, by up to 4"),
        ("floor_divide_v1.pdmodel", "elementwise_floordiv", "conditional", "toward zero"),
        ("round_halves_v2.pdmodel", "round", "conditional", "halves"),
        ("joined_sizes_v1", "slice", "changed", "That breaks concat #9"),
        ("pad2d_v1.pdmodel", "pad2d", "missing", "pad3d"),
    ],
)
def test_a_real_upgrade_names_the_op_the_cause_and_the_remedy(model, op, status, words):
    found = flagged(EXPORTED / model)
    assert {(result.op, result.status) for result in found} == {(op, status)}
    assert all(result.cause and result.remedy for result in found)
    assert words in f"{found[0].reason} {found[0].effect} {found[0].remedy}"


def test_pir_is_judged_by_the_same_rows():
    assert verdicts(EXPORTED / "many_ops_v3", "3.0.0") == [("pd_op.round", "conditional")]
    assert verdicts(EXPORTED / "many_ops_v3", "3.1.1") == []


@pytest.mark.parametrize(
    ("reader", "status"),
    [
        (("elementwise_sub", {"X": "x", "Y": "m"}, {"Out": "y"}, {}), None),
        (("relu", {"X": "x"}, {"Out": "y"}, {}), None),
        (("relu", {"X": "m"}, {"Out": "y"}, {}), "changed"),
        (("concat", {"X": "m,m"}, {"Out": "y"}, {}), "changed"),
        (("atan", {"X": "m"}, {"Out": "y"}, {}), "conditional"),
    ],
    ids=["absorbed", "unread", "output", "breaks", "uncovered"],
)
def test_a_new_scalar_counts_by_what_becomes_of_it(tmp_path, reader, status):
    found = dict(verdicts(program(tmp_path, X, MEAN, reader)))
    assert (found.get("reduce_mean"), found.get("concat")) == (status, None)


def test_an_op_that_is_broken_counts_though_nothing_reads_it(tmp_path):
    ops = ("concat", {"X": "m,m"}, {"Out": "idle"}, {}), ("relu", {"X": "x"}, {"Out": "y"}, {})
    assert verdicts(program(tmp_path, X, MEAN, *ops)) == [("reduce_mean", "changed")]


def test_another_shape_that_broadcasts_otherwise_is_not_taken_as_absorbed(tmp_path):
    other = "reduce_max", {"X": "x"}, {"Out": "n"}, {"reduce_all": True}
    stack = "stack", {"X": "m,n"}, {"Y": "s"}, {}
    add = "elementwise_add", {"X": "square", "Y": "s"}, {"Out": "y"}, {}
    model = program(tmp_path, X | {"square": ([2, 2], "float32")}, MEAN, other, stack, add)
    assert verdicts(model) == [("reduce_mean", "conditional"), ("reduce_max", "conditional")]


def test_a_scalar_is_followed_around_a_loop(tmp_path):
    builder = Builder()
    body = builder.block(0)
    for name, shape in {"x": [4], "state": [1], "y": [2]}.items():
        builder.variable(name, shape)
    builder.op("fill_constant", {}, {"Out": "state"}, shape=[1], value=1.0)
    builder.op("concat", {"X": "state,state"}, {"Out": "y"}, block=body)
    builder.op("reduce_sum", {"X": "x"}, {"Out": "state"}, block=body)
    builder.op("while", {}, {}, sub_block=("block", 1)).op("fetch", {"X": "y"}, {})
    (found,) = flagged(builder.save(tmp_path))
    assert (found.op, "breaks concat #1.0" in found.reason) == ("reduce_sum", True)


@pytest.mark.parametrize(("fetched", "found"), [("Y", []), ("Mean", [("layer_norm", "changed")])])
def test_a_side_output_counts_only_if_it_is_read(tmp_path, fetched, found):
    writes = {"Y": "a", "Mean": "b", "Variance": "c"} | {fetched: "y"}
    op = "layer_norm", {"X": "x"}, writes, {"begin_norm_axis": 2}
    assert verdicts(program(tmp_path, X, op)) == found


@pytest.mark.parametrize(("dividend", "count"), [("sizes", 0), ("fed", 1)])
def test_floor_division_of_sizes_is_no_change(tmp_path, dividend, count):
    two = {"shape": [1], "dtype": 2, "value": 2.0}
    model = program(
        tmp_path,
        X | {"fed": ([3], "int32")},
        ("shape", {"Input": "x"}, {"Out": "sizes"}, {}),
        ("fill_constant", {}, {"Out": "two"}, two),
        ("elementwise_floordiv", {"X": dividend, "Y": "two"}, {"Out": "y"}, {}),
    )
    assert verdicts(model) == [("elementwise_floordiv", "conditional")] * count


@pytest.mark.parametrize(("value", "found"), [(2.25, []), (2.5, [("round", "changed")])])
def test_a_constant_settles_a_condition_on_values(tmp_path, value, found):
    fill = "fill_constant", {}, {"Out": "c"}, {"shape": [1], "value": value}
    model = program(tmp_path, {}, fill, ("round", {"X": "c"}, {"Out": "y"}, {}), version=2006002)
    assert verdicts(model) == found


@pytest.mark.parametrize("op", ["reduce_mean", "arg_max"])
def test_paddle_2_has_scalars_from_2_5_on(tmp_path, op):
    model = program(tmp_path, {"x": ([4], "float32")}, (op, {"X": "x"}, {"Out": "y"}, {"axis": 0}))
    (found,) = flagged(model, "2.4.2")
    assert (found.status, len(found.causes)) == ("changed", 1)
    assert "changed in 2.5 is from Paddle's notes, and was not measured" in found.reason
    assert flagged(model, "2.5") == flagged(model, "2.1", "2.4") == []


def test_a_call_that_the_old_release_refuses_has_no_old_result(tmp_path):
    (found,) = flagged(one_op("p_norm", [2, 3], porder=0.0).save(tmp_path))
    assert (found.status, "no old result to keep" in found.reason) == ("uncovered", True)


def test_an_attribute_that_a_release_needs_or_passes_over(tmp_path):
    (found,) = flagged(
        one_op("softplus", [3], version=2006002, beta=2.0).save(tmp_path), new="1.8.5"
    )
    assert (found.status, found.cause) == ("changed", "G2")
    (found,) = flagged(one_op("flatten_contiguous_range", [2, 3], version=2006002).save(tmp_path))
    assert (found.cause, found.effect) == ("G1", "The program stops with an error.")


@pytest.mark.parametrize(
    ("rows", "strict", "count"), [(-1, False, 0), (0, False, 1), (-1, True, 1)]
)
def test_a_row_about_empty_tensors_needs_a_size_of_0_or_strict(tmp_path, rows, strict, count):
    model = one_op("reduce_sum", [rows, 3], version=3003001, dim=[0]).save(tmp_path)
    assert len(flagged(model, new="2.6.2", strict=strict)) == count

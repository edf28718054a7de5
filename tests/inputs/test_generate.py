"""Generated inputs have suitable sizes and valid values, and are the same in any process."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from epcheck.errors import InputError
from epcheck.inputs.generate import generate
from epcheck.loading.discover import Case
from epcheck.loading.load import load, load_proto, load_text
from support import parse


@pytest.fixture
def model(tmp_path):
    def build(inputs, body="y = Identity(x)", constants="", metadata="", functions=""):
        header = f'<ir_version: 9, opset_import: ["": 17, "my": 1], metadata_props: [{metadata}]>'
        graph = f"g ({inputs}) => (float[] y) {f'<{constants}>' if constants else ''} {{ {body} }}"
        return load_text(header + graph + functions, tmp_path)

    return build


def shapes(model, name="x", **dims):
    return [step.feeds[name].shape for step in generate(model, dims)]


def values(model, name, **dims):
    return np.concatenate([step.feeds[name].ravel() for step in generate(model, dims)])


def test_the_default_batch_repeats_grows_and_shrinks(model):
    assert shapes(model("float[N,T] x"), other=[7]) == [(2, 16), (2, 16), (4, 16), (1, 16)]
    assert shapes(model("float[T,batch] x")) == [(16, 2), (16, 2), (16, 4), (16, 1)]


def test_without_a_batch_the_other_dimensions_move(model):
    assert shapes(model("float[1,T] x")) == [(1, 16), (1, 16), (1, 24), (1, 8)]


def test_a_static_model_gets_two_steps_of_signed_floats(model):
    first, second = generate(model("float[50] x"), {})
    assert first.feeds["x"].min() < 0 < first.feeds["x"].max()
    assert not np.array_equal(first.feeds["x"], second.feeds["x"])


def test_given_sizes_advance_together(model):
    assert shapes(model("float[N,T,K] x"), N=[3, 0], K=[5]) == [(3, 16, 5), (0, 16, 5)]


def test_unnamed_and_renamed_batches_follow_the_given_one(model):
    built = model("float[N,?] x, float[?,2] u, float[unk_7] v")
    (step,) = generate(built, {"N": [5]})
    assert [value.shape for value in step.feeds.values()] == [(5, 16), (5, 2), (5,)]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("N,3,H,W", (2, 3, 224, 224)),
        ("?,?,?,3", (2, 224, 224, 3)),
        ("N,C,H,W", (2, 3, 224, 224)),
        ("N,64,H,W", (2, 64, 32, 32)),
        ("N,12,past,64", (2, 12, 16, 64)),
    ],
)
def test_default_sizes_suit_the_layout(model, declared, shape):
    assert shapes(model(f"float[{declared}] x"))[0] == shape


@pytest.mark.parametrize(
    ("names", "given", "shape"),
    [
        (["past", "past + 1"], {"past": [4]}, (4, 5)),
        (["past", "past + 1"], {"past + 1": [9]}, (8, 9)),
        (["a", "b", "a + b"], {"a": [3], "a + b": [10]}, (3, 7, 10)),
        (["2*half"], {"half": [3]}, (6,)),
        (["past_len", "len", "total_len"], {"past_len": [3], "len": [2]}, (3, 2, 5)),
        (["batch-size"], {"batch-size": [3]}, (3,)),
        (["a", "a-1"], {"a": [3]}, (3, 2)),
        (["batch", "new", "past + 1"], {"past": [6]}, (2, 1, 7)),
    ],
)
def test_expressions_in_names_hold(tmp_path, names, given, shape):
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.INT64, names)
    proto = onnx.helper.make_model(onnx.helper.make_graph([], "g", [x], [x]))
    assert shapes(load_proto(proto, tmp_path), **given) == [shape]


def test_sizes_that_contradict_an_expression_are_refused(model):
    with pytest.raises(InputError, match=r"'a \+ 1' can't be 9 with a=3"):
        generate(model('float[a,"a + 1"] x'), {"a": [3], "a + 1": [9]})


TABLE = "float[7,1] table = {1, 2, 3, 4, 5, 6, 7}, int64 two = {2}, int64[1] flat = {-1}"
BRANCH = "t () => (float[] p) { p = Gather(table, i) }"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Gather(table, i)", range(7)),
        ("y = Gather<axis = -1>(table, i)", range(1)),
        ("a = Cast<to = 6>(i) b = Reshape(a, flat) y = Gather(table, b)", range(7)),
        ("a = Add(i, two) y = Gather(table, a)", range(5)),
        ("a = Sub(i, two) y = Gather(table, a)", range(2, 9)),
        ("a = Gather(table, i) y = Gather(x, i)", range(3)),
        ("a = Relu(x) y = Gather<axis = 1>(a, i)", range(5)),
        (f"y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}>", range(7)),
        ("y = my.Embed(table, i)", range(7)),
    ],
)
def test_indices_cover_what_they_gather_and_no_more(model, body, expected):
    function = '<domain: "my", opset_import: ["": 17]> Embed (t, k) => (r) { r = Gather(t, k) }'
    built = model("int64[40] i, float[N,T] x, bool c", body, TABLE, functions=function)
    assert set(values(built, "i", N=[3], T=[5])) == set(expected)


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("int64[N,T] m", "f = Cast<to = 1>(m) y = Sub(one, f)"),
        ("int32[N,T] m", "b = Cast<to = 9>(m) y = Where(b, one, big)"),
        ("float[N,T] m", "a = Sub(one, m) y = Mul(a, big)"),
        ("bool[N,T] pad_mask", "y = Where(pad_mask, one, big)"),
    ],
)
def test_masks_keep_something_in_each_row_and_pad(model, declared, body):
    built = model(declared, body, "float one = {1}, float big = {-10000}")
    for step in generate(built, {"N": [1, 1, 5, 5], "T": [2, 6, 2, 6]}):
        (mask,) = step.feeds.values()
        assert set(mask.ravel()) == {0, 1}
        assert mask[:, 0].all()


def test_lengths_fit_the_padded_axis(model):
    body = """s = Shape(x) t = Gather(s, one) r = Range(zero, t, one) u = Unsqueeze(n, axes)
              m = Less(r, u) y = Cast<to = 1>(m)"""
    constants = "int64 zero = {0}, int64 one = {1}, int64[1] axes = {1}"
    for step in generate(model("float[N,T] x, int64[N] n", body, constants), {"T": [1, 5, 30]}):
        assert step.feeds["n"].min() >= 1
        assert step.feeds["n"].max() == step.dims["T"]


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("type_", ["int64", "uint8"])
def test_integer_divisors_are_not_zero(model, op, type_):
    assert values(model(f"{type_}[900] x, {type_}[900] d", f"y = {op}(x, d)"), "d").all()


@pytest.mark.parametrize(
    ("type_", "divisor"),
    [
        ("int64", "q = Add(d, two)"),
        ("int64", "q = Sub(d, two)"),
        ("int64", "q = Mul(d, d)"),
        ("int64", "q = Abs(d)"),
        ("float", "q = Cast<to = 7>(d)"),
    ],
)
def test_a_computed_divisor_is_not_zero_either(model, type_, divisor):
    built = model(f"int64[900] x, {type_}[900] d", f"{divisor} y = Div(x, q)", "int64 two = {2}")
    feeds = dict(generate(built, {})[0].feeds)
    assert ReferenceEvaluator(str(built.path)).run(["q"], feeds)[0].all()


@pytest.mark.parametrize(
    ("body", "signed"),
    [
        ("a = Abs(x) y = Add(a, x)", True),
        ("a = Cast<to = 1>(x) b = Mul(a, a) y = Sub(a, b)", True),
        ("a = Cast<to = 1>(x) b = Add(a, a) y = Sqrt(b)", False),
        ("a = Add(x, x) y = my.Unknown(a)", False),
    ],
)
def test_integers_are_signed_unless_they_may_count_something(model, body, signed):
    assert (values(model("int64[200] x", body), "x").min() < 0) == signed


def test_doubles_have_more_digits_than_floats(model):
    drawn = values(model("double[20] x"), "x")
    assert (drawn.astype(np.float32) != drawn).all()


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int64[1] k", "y, where = TopK(x, k)"),
        ("int64[3] s", "y = Reshape(x, s)"),
        ("int64[1] axes", "y = ReduceSum(x, axes)"),
        ("int64[5,2] i", "y = GatherND(x, i)"),
        ("float[9] p", "y = Log(p)"),
        ("float[9] p", "c = Constant<value_float = 3.0>() q = Sub(p, c) y = Sqrt(q)"),
        ("float[3] p", "y = Pow(x, p)"),
        ("int64[2] s", "a, y = Split<axis = 1>(x, s)"),
        ("float[N,3,2,2] u, int64[4] s", "y = Resize(u, , , s)"),
        ("float[2] p", "a = Ceil(p) s = Cast<to = 7>(a) y = ConstantOfShape(s)"),
    ],
)
def test_operands_with_rules_of_their_own_are_valid(model, inputs, body):
    built = model(f"float[N,3] x, {inputs}", body)
    for step in generate(built, {}):
        (y,) = ReferenceEvaluator(str(built.path)).run(None, dict(step.feeds))
        assert y.size
        assert np.isfinite(y).all()


def test_small_domains_still_change_at_every_step(model):
    for before, after in pairwise(generate(model("int64 x, bool c, float[N] u"), {"N": [1] * 40})):
        assert before.feeds["x"] != after.feeds["x"]
        assert before.feeds["c"] != after.feeds["c"]


@pytest.mark.parametrize("elem_type", sorted(set(onnx.TensorProto.DataType.values()) - {0}))
@pytest.mark.parametrize("shape", [(), (64,)])
def test_every_element_type_is_generated(tmp_path, elem_type, shape):
    x = onnx.helper.make_tensor_value_info("x", elem_type, shape)
    proto = onnx.helper.make_model(onnx.helper.make_graph([], "g", [x], [x]))
    value = generate(load_proto(proto, tmp_path), {})[0].feeds["x"]
    assert isinstance(value, np.ndarray)
    assert (value.dtype, value.shape) == (onnx.helper.tensor_dtype_to_np_dtype(elem_type), shape)
    assert not shape or len(set(value.tolist())) > 1


def test_sequences_and_optionals(model):
    feeds = generate(model("seq(float[2]) x, optional(string[2]) o"), {})[0].feeds
    assert [item.shape for item in feeds["x"]] == [(2,)] * 3
    assert {type(item) for item in feeds["o"]} == {str}


def test_metadata_sets_values_ranges_and_default_sizes(model):
    metadata = """"epcheck.inputs x": "uniform 5 6", "epcheck.inputs s": "values 3 -1",
                  "epcheck.dims": "N=7,9; T=4,5" """
    built = model("int64[N,T] x, float[2] s", metadata=metadata)
    assert set(values(built, "x")) == {5, 6}
    assert values(built, "s").tolist() == [3, -1, 3, -1]
    assert shapes(built) == [(7, 4), (9, 5)]
    assert shapes(built, N=[1, 2, 3]) == [(1, 4), (2, 4), (3, 4)]


@pytest.mark.parametrize(
    ("inputs", "metadata", "cause"),
    [
        ("float[N,1000000000000] x", "", "'x' is the largest.*over the limit of 4 GiB"),
        ("sparse_tensor(float[3]) x", "", "'x': can't generate sparse"),
        ("float[3] x", '"epcheck.inputs x": "values 1 2"', "2 values are given for 3"),
        ("uint8[3] x", '"epcheck.inputs x": "values -1"', "doesn't fit uint8"),
    ],
)
def test_what_cannot_be_generated_is_refused(model, inputs, metadata, cause):
    with pytest.raises(InputError, match=cause):
        generate(model(inputs, metadata=metadata), {})


def test_another_process_gets_the_same_weights_and_inputs(tmp_path, capsys):
    code = f"""
from pathlib import Path
from epcheck.inputs import generate as inputs
from epcheck.loading import discover, load
case = next(case for case in discover.shipped_cases() if case.id == "transformer")
model = load.load(case, Path({str(tmp_path)!r}))
print(model.digest, inputs.generate(model, {{}}))"""
    exec(code, {})
    env = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", code], text=True, env=env)
    assert there == capsys.readouterr().out


@pytest.mark.parametrize(("width", "batches"), [(1000, [2, 2, 4, 1]), (1500, [1, 2])])
def test_a_model_with_huge_inner_tensors_gets_small_batches(tmp_path, width, batches):
    path = tmp_path / "outer.onnx"
    signature = f"(float[N,{width},1] x, float[N,1,{width}] z) => (float[N,1,1] y)"
    body = "{ outer = MatMul(x, z) y = ReduceMax<axes = [1, 2]>(outer) }"
    onnx.save(parse(f"g {signature} {body}"), path)
    steps = generate(load(Case("outer", path), tmp_path), {})
    assert [step.dims["N"] for step in steps] == batches

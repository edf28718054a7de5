"""Ranges, constants and data that the user gives for a model's inputs."""

import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from epcheck.errors import InputError
from epcheck.inputs.generate import generate
from epcheck.inputs.given import parse_inputs
from epcheck.loading.load import load_text

X = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def feeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build(inputs, *flags, body="y = Identity(x)", metadata="", **dims):
        header = f'<ir_version: 10, opset_import: ["": 21], metadata_props: [{metadata}]>'
        model = load_text(f"{header} g ({inputs}) => (float[] y) {{ {body} }}", tmp_path)
        return [step.feeds for step in generate(model, dims, parse_inputs(flags))]

    return build


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("float[3]", "0,1,-0.5", [0, 1, -0.5]),
        ("float[3]", " [0, 1, .5] ", [0, 1, 0.5]),
        ("float[2]", "-inf", [-np.inf] * 2),
        ("float", "2.5", 2.5),
        ("bfloat16[2]", "1,-2", [1, -2]),
        ("int4[2]", "-8,7", [-8, 7]),
        ("bool[2]", "True,0", [True, False]),
        ("int64[2]", "9007199254740993", [2**53 + 1] * 2),
        ("uint64[2]", "18446744073709551615,1e3", [2**64 - 1, 1000]),
        ("int64[N,T]", "101,7,102", [[101, 7, 102]]),
        ("int64[N,2]", "1,2,3,4", [[1, 2], [3, 4]]),
        ("int64[N,T]", "[[1], [2]]", [[1], [2]]),
        ("string[N]", "a=b,007", ["a=b", "007"]),
        ("string[2]", "word", ["word", "word"]),
        ("string[N]", '["a, b"]', ["a, b"]),
    ],
)
def test_written_values_take_the_inputs_type_and_shape(feeds, declared, given, expected):
    for step in feeds(f"{declared} x", f"x={given}"):
        assert step["x"].tolist() == expected


def test_a_range_replaces_the_rules_and_includes_its_ends(feeds):
    first, second = feeds("int64[99] mask, double[99] x", "mask=-1..2", "x=-1e308..1e308")
    assert set(first["mask"]) == {-1, 0, 1, 2}
    assert np.isfinite(first["x"]).all()
    assert not np.array_equal(first["x"], second["x"])


@pytest.mark.parametrize("flag", ["x=d.npy", "x=d.npz", "d.npz", "x=bare.npz", "x=d.pb", "d.pb"])
def test_files_give_one_step_when_they_give_everything(feeds, flag):
    np.save("d.npy", np.asfortranarray(X.astype(">f4")))
    np.savez_compressed("d.npz", x=X)
    np.savez("bare.npz", X)
    onnx.save_tensor(numpy_helper.from_array(X, "x"), "d.pb")

    (step,) = feeds("float[N,2] x", flag)

    assert (step["x"].dtype, step["x"].tolist()) == (X.dtype, X.tolist())


def test_files_hold_text_narrow_types_and_sequences(feeds):
    np.savez("d.npz", x=X.astype(ml_dtypes.bfloat16), s=np.array(["é", "bc"]))
    Path("q.pb").write_bytes(numpy_helper.from_list([X, X[:1]]).SerializeToString())

    (step,) = feeds("bfloat16[N,2] x, string[2] s, seq(float[A,2]) q", "d.npz", "q=q.pb")

    assert (step["x"].dtype, step["x"].tolist()) == (ml_dtypes.bfloat16, X.tolist())
    assert (step["s"].dtype, step["s"].tolist()) == (object, ["é", "bc"])
    assert [item.shape for item in step["q"]] == [(3, 2), (1, 2)]


@pytest.mark.parametrize(
    ("inputs", "shape"),
    [
        ("float[N,T] x, float[T,N] u", (2, 3)),
        ("float[?,?] x, float[?,?] u", (3, 2)),
        ("float[a,b] x, float[c,d] u", (3, 2)),
        ('float[N,past] x, float[N,"past + 1"] u', (3, 3)),
        ('float[N,"past + 1"] x, float[N,4,past] u', (3, 4, 1)),
    ],
)
def test_the_other_inputs_agree_with_the_data(feeds, inputs, shape):
    np.save("d.npy", X)
    first, second = feeds(inputs, "x=d.npy")
    assert first["u"].shape == second["u"].shape == shape
    assert not np.array_equal(first["u"], second["u"])


def test_data_outranks_the_models_default_sizes_and_bounds_indices(feeds):
    np.save("d.npy", X)
    metadata = '"epcheck.dims": "N=8,9; K=30,40"'
    steps = feeds("float[N,2] x, int64[K] i", "x=d.npy", body="y = Gather(x, i)", metadata=metadata)
    assert [(len(step["i"]), set(step["i"])) for step in steps] == [
        (k, {0, 1, 2}) for k in (30, 40)
    ]


def test_an_initializer_that_is_an_input_can_be_given(feeds):
    assert "w" not in feeds("float[2] x, float[1] w = {1}")[0]
    assert feeds("float[2] x, float[1] w = {1}", "w=5")[0]["w"].tolist() == [5]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("scale=1", "unknown input 'scale': did you mean 'scales'"),
        ("scales", "expected an .npz file, or NAME="),
        ("scales=1 scales=2", "'scales' twice"),
        ("scales=0,1", r"2 values don't fill 'scales', which is \[3\]"),
        ("scales=0;1;0", "'0;1;0' is not a number"),
        ("scales=1e6", "1e6 doesn't fit 'scales', which is float16"),
        ("scales=2..1", "the lower one first"),
        ("scales=0...5", "ambiguous"),
        ("n=0..300", "300 doesn't fit 'n', which is uint8"),
        ("n=1.5", "1.5 doesn't fit"),
        ("n=nan", "nan doesn't fit"),
        ("x=[[1,2],[3]]", "differ in length"),
        ("x=gone.npy", "gone.npy: No such file"),
        ("x=double.npy", "holds float64, but 'x' is float32"),
        ("x=wide.npy", r"has shape \[2, 3\], but 'x' is \[N, 2\]"),
        ("x=cut.npy", "cut.npy: damaged or truncated"),
        ("x=cut.npz", "cut.npz: damaged or truncated"),
        ("x=two.npz", "unknown array 'x'"),
        ("wide.npy", "NAME=FILE"),
        ("x=1,2,3,4 n=1,2,3", "'N' is 3 in the data for 'n', but 2 in that for 'x'"),
    ],
)
def test_mistakes_name_their_cause(feeds, flags, cause):
    np.save("double.npy", X.astype(float))
    np.save("wide.npy", X.T)
    np.savez("two.npz", a=X, b=X)
    Path("cut.npy").write_bytes(Path("wide.npy").read_bytes()[:-3])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:200])
    with pytest.raises(InputError, match=cause):
        feeds("float[N,2] x, float16[3] scales, uint8[N] n", *flags.split())


def test_data_and_dim_must_agree(feeds):
    np.save("d.npy", X)
    with pytest.raises(InputError, match="'N' is 3 in the data for 'x', but 8 in --dim"):
        feeds("float[N,2] x", "x=d.npy", N=[3, 8])


class LeavesATrace:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "pickle.npy"])
def test_nothing_is_unpickled(feeds, name):
    np.save("objects.npy", np.array([LeavesATrace()]))
    np.savez("objects.npz", x=np.array([LeavesATrace()]))
    Path("pickle.npy").write_bytes(pickle.dumps(LeavesATrace()))
    with pytest.raises(InputError, match=r"never unpickles|not written by numpy"):
        feeds("string[1] x", f"x={name}")
    assert not Path("unpickled").exists()

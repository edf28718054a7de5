"""Values of every ONNX type go to a worker and come back as `onnx.numpy_helper` gives them."""

import io
import os

import ml_dtypes
import numpy as np
import onnx
import pytest

from epcheck.checks.verdicts import of_failure
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.records.messages import CPU
from epcheck.records.targets import TargetSpec
from epcheck.worker import narrow_types, wire
from support import parse

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>\n'
BFLOAT = np.array([1.5, -2], ml_dtypes.bfloat16)
WORDS = np.array([["", "größe"], ["a b", "x" * 200]], object)


@pytest.fixture(scope="module", params=["own interpreter", "no ml_dtypes"])
def worker(request):
    """A CPU worker, on this interpreter and on one that lacks ml_dtypes."""
    python = None
    if request.param == "no ml_dtypes":
        python = os.environ.get("EPCHECK_TEST_OPENVINO_PYTHON") or pytest.skip("no bare Python")
    worker = TargetWorker(TargetSpec("cpu", CPU, python=python))
    yield worker
    worker.stop()


def run_session(worker, text, feeds):
    return worker.run_session(parse(HEADER + text).SerializeToString(), [feeds], {}, Timeouts())


def outputs(worker, text, **feeds):
    record = run_session(worker, text, feeds)
    assert record.failure is None
    return record.runs[0].outputs


def comparable(value):
    """Turns arrays into values that `==` compares by dtype, shape and contents."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    return [comparable(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", narrow_types.BY_ONNX_NAME)
def test_bits_are_packed_as_onnx_packs_them(name):
    kind = narrow_types.BY_ONNX_NAME[name]
    if name.upper() not in onnx.TensorProto.DataType.keys():  # noqa: SIM118
        pytest.skip(f"this onnx has no {name}")
    array = (np.arange(15) * 7 % 2**kind.width).astype(kind.storage).reshape(5, 3).T
    array = array.view(getattr(ml_dtypes, kind.dtype))
    tensor = onnx.numpy_helper.from_array(array)
    stream = io.BytesIO(b"".join(wire.encode([array, array[0, 1]])))

    arrived, scalar = wire.receive(stream)
    unpacked = narrow_types.Bits.unpacked(kind, array.shape, bytearray(tensor.raw_data)).typed()

    assert tensor.data_type == kind.code
    assert narrow_types.Bits.of(array).packed().tobytes().startswith(tensor.raw_data)
    assert comparable(arrived) == comparable(unpacked) == comparable(array)
    assert (type(scalar), scalar) == (array.dtype.type, array[0, 1])


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3)])
@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn", "float8e5m2fnuz", "int4", "uint4"])
def test_narrow_types_keep_their_values_both_ways(worker, name, shape):
    kind = narrow_types.BY_ONNX_NAME[name]
    numbers = np.resize(np.float32([3, 0, 1 if name == "uint4" else -4, 7]), shape)
    typed = numbers.astype(getattr(ml_dtypes, kind.dtype))
    axes = str(list(shape)) if shape else ""
    text = f"""g ({name}{axes} a, float{axes} b) => (float{axes} c, {name}{axes} d)
        {{ c = Cast<to=1>(a) d = Cast<to={kind.code}>(b) }}"""

    got = outputs(worker, text, a=typed, b=numbers)

    assert comparable([got["c"], got["d"]]) == comparable([numbers, typed])


@pytest.mark.parametrize("beside", ["bfloat16", "float"])
@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("string[2,2]", WORDS),
        ("string", np.array("one", object)),
        ("string[N]", np.array([], object)),
        ("bool", np.array(True)),
        ("seq(int64[N])", [np.arange(3), np.arange(0)]),
        ("seq(int64[N])", []),
        ("seq(string[N,M])", [WORDS, WORDS[:1]]),
        ("optional(float[1])", np.float32([4])),
        ("optional(float[1])", None),
        ("optional(seq(float[1]))", [np.float32([4])]),
    ],
)
def test_any_value_travels_beside_a_narrow_one(worker, type_, value, beside):
    code = onnx.TensorProto.DataType.Value(beside.upper())
    text = f"""g ({type_} a, bfloat16[2] b) => ({type_} c, {beside}[2] d)
        {{ c = Identity(a) d = Cast<to={code}>(b) }}"""

    got = outputs(worker, text, a=value, b=BFLOAT)

    assert comparable(got["c"]) == comparable(value)
    assert comparable(got["d"]) == comparable(
        BFLOAT.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    )


def test_maps_come_back_beside_a_narrow_output(worker):
    text = """g (float[1,2] x) => (seq(map(string, float)) m, bfloat16[1,2] y)
        { m = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(x) y = Cast<to=16>(x) }"""

    assert outputs(worker, text, x=np.float32([[1, 2]]))["m"] == [{"a": 1, "b": 2}]


def test_bytes_arrive_as_text(worker):
    text = "g (string[2] a) => (string[2] b) { b = Identity(a) }"

    assert outputs(worker, text, a=np.array([b"a", b"bc"]))["b"].tolist() == ["a", "bc"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("g (seq(bfloat16[2]) a) => (seq(bfloat16[2]) a) {}", [BFLOAT]),
        ("g (complex64[1] a) => (complex64[1] a) {}", np.complex64([1j])),
        (
            """g (map(int64, float) a) => (bfloat16[1,1] c)
            { b = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1]>(a) c = Cast<to=16>(b) }""",
            {1: 2.0},
        ),
        (
            "g (map(int64, string) a) => (float[1,1] b) { b = ai.onnx.ml.CastMap(a) }",
            {1: "2"},
        ),
    ],
)
def test_what_python_cannot_carry_is_not_the_providers_failure(worker, text, value):
    record = run_session(worker, text, {"a": value})

    assert of_failure(record, record.failure).status == "unsupported", record.failure


def test_narrow_weights_in_external_data(worker, tmp_path):
    model = parse(HEADER + "g (bfloat16[2] x) => (bfloat16[4] y) { y = Concat<axis=0>(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(-BFLOAT, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)

    record = worker.run_session(str(tmp_path / "m.onnx"), [{"x": BFLOAT}], {}, Timeouts())

    assert comparable(record.runs[0].outputs["y"]) == comparable(np.concatenate([BFLOAT, -BFLOAT]))

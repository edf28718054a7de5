"""Damaged and oversized models are refused with the cause, and never crash epcheck."""

import ctypes
import io
import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from epcheck.errors import InputError
from epcheck.inputs import logged_shapes
from epcheck.inputs.generate import generate
from epcheck.inputs.given import parse_inputs
from epcheck.inputs.shape_log import read_log
from epcheck.loading import discover, limits
from epcheck.loading.external import external_files
from epcheck.loading.load import checker_complaint, load
from epcheck.processes import forked_call
from support import HEADER, NEGATE, parse

WEIGHTED = "g (float[N,4] x) => (float[N,4] y) <float[4] w = {1,2,3,4}> { y = Add(x, w) }"
OUTER = "g (float[N,1] x) => (float[N,N] y) { t = Transpose(x) y = Add(x, t) }"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 16\n"


@pytest.fixture
def loaded(tmp_path):
    def loaded(source):
        path = source if isinstance(source, os.PathLike) else tmp_path / "m.onnx"
        if path is not source:
            path.write_bytes(
                (parse(source) if isinstance(source, str) else source).SerializeToString()
            )
        return load(discover.Case("m", path), tmp_path / "scratch")

    return loaded


def calling(depth, calls):
    """ONNX text with `depth` local functions, each of which calls the next `calls` times."""
    opsets = 'opset_import: ["": 17, "l": 1]'
    bodies = [
        " ".join(f"t{index + 1} = l.f{level + 1}(t{index})" for index in range(calls))
        for level in range(depth)
    ]
    functions = [
        f'<domain: "l", {opsets}> f{level} (t0) => (t{calls}) {{ {body} }}'
        for level, body in enumerate([*bodies, f"t{calls} = Neg(t0)"])
    ]
    graph = "g (float[2] x) => (float[2] y) { y = l.f0(x) }"
    return f"<ir_version: 9, {opsets}> {graph} {' '.join(functions)}"


def external(tensor, location):
    tensor.CopyFrom(TensorProto(name="w", dims=[4], data_type=TensorProto.FLOAT))
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def test_every_truncation_is_refused(loaded, tmp_path):
    content, path = parse(WEIGHTED).SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut\.onnx: .*(empty|truncated)"):
            loaded(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "a folder, with no model.onnx"),
        (lambda path: path.symlink_to("gone"), "leads nowhere"),
        (lambda path: path.symlink_to(path), "leads nowhere"),
        (lambda path: path.write_text(LFS), "git lfs pull"),
    ],
)
def test_what_is_no_file(loaded, tmp_path, make, cause):
    make(tmp_path / "m.onnx")
    with pytest.raises(InputError, match=f"m.onnx: .*{cause}"):
        loaded(tmp_path / "m.onnx")


def test_test_folder_that_has_lost_its_model_is_not_passed_over(loaded, tmp_path):
    (tmp_path / "in/lost/test_data_set_0").mkdir(parents=True)
    (case,) = discover.discover([tmp_path / "in"])
    with pytest.raises(InputError, match=r"lost: a folder, with no model\.onnx"):
        loaded(case.path)


@pytest.mark.parametrize(
    "place",
    [
        lambda m: m.graph.initializer.add(),
        lambda m: m.graph.sparse_initializer.add().indices,
        lambda m: m.graph.node[0].attribute.add().g.initializer.add(),
        lambda m: m.graph.node[0].attribute.add().graphs.add().node.add().attribute.add().t,
        lambda m: m.graph.node[0].attribute.add().sparse_tensors.add().values,
        lambda m: m.functions.add().node.add().attribute.add().tensors.add(),
        lambda m: m.functions.add().attribute_proto.add().t,
        lambda m: m.training_info.add().algorithm.initializer.add(),
    ],
)
def test_external_data_is_checked_wherever_it_is(loaded, tmp_path, place):
    (tmp_path / "short").write_bytes(bytes(15))
    (tmp_path / "pointer").write_text(LFS)
    (tmp_path / "link").symlink_to(__file__)
    os.mkfifo(tmp_path / "pipe")
    causes = {
        **dict.fromkeys(("../w", __file__, "link"), "outside the model's folder"),
        "gone": "missing",
        "short": "15 bytes of 16",
        "pointer": "LFS",
        "pipe": "regular",
    }
    for location, cause in causes.items():
        proto = parse(NEGATE)
        external(place(proto), location)
        with pytest.raises(InputError, match=f"external data .*{cause}"):
            loaded(proto)


def test_external_data_of_a_sequence_is_sought_beside_it(loaded, epcheck):
    text = "g (seq(float[4]) x) => (int64 y) { y = SequenceLength(x) }"
    data = epcheck.test_folder("case", text, ({}, {})) / "test_data_set_0"
    np.float32([1, 2, 3, 4]).tofile(data / "w")

    def with_data_at(location):
        sequence = onnx.SequenceProto(name="x", elem_type=onnx.SequenceProto.TENSOR)
        external(sequence.tensor_values.add(), location)
        (data / "input_0.pb").write_bytes(sequence.SerializeToString())
        return loaded(data.parent)

    assert with_data_at("w").stored[0].feeds["x"][0].tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match=r"input_0\.pb: .*outside"):
        with_data_at("../model.onnx")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "g () => (float y) <int64[2] s = {1000000,1000000}> { c = ConstantOfShape(s) "
            "y = ReduceSum(c) }",
            "'c' of shape .* 3,725 GiB, over the limit of 64 GiB",
        ),
        (
            "g (float[1] x) => (float[1] y) <int64[1] s = {1000000000000}> { y = Expand(x, s) }",
            "'y' of shape",
        ),
        (OUTER.replace("N", "1000000"), "'y' of shape"),
        (f"g (float{[1] * 33} x) => (float y) {{ y = ReduceSum(x) }}", "33 axes"),
        (f"g ({'seq(' * 9}float{')' * 9} x) => (int64 y) {{ y = SequenceLength(x) }}", "9 deep"),
        (calling(30, 2), "more nodes than the limit"),
        (calling(1200, 1), "deeper than the limit of 32"),
        (calling(3, 1).replace("l.f3", "l.f1"), "calls itself"),
    ],
    ids=range(8),
)
def test_beyond_a_limit(loaded, text, cause):
    with pytest.raises(InputError, match=f"m.onnx: .*{cause}"):
        loaded(text)


def test_sparse_weight_counts_as_dense(loaded):
    proto = parse(NEGATE)
    sparse = proto.graph.sparse_initializer.add(dims=[10**6, 10**6])
    sparse.values.CopyFrom(numpy_helper.from_array(np.float32([1]), "w"))
    with pytest.raises(InputError, match="'w' of shape"):
        loaded(proto)


def test_declared_shape_and_idle_branch_are_no_reason_to_refuse(loaded):
    assert loaded("g (float[2] x) => (float[1000000,1000000] y) { y = Neg(x) }").ops == ("Neg",)
    assert (
        "Expand"
        in loaded(
            """g (bool c, float[1] x) => (float[K] y) <int64[1] s = {1000000000000}> {
             y = If(c) <then_branch = a () => (float[K] t) { t = Expand(x, s) },
                        else_branch = b () => (float[K] e) { e = Neg(x) }> }"""
        ).ops
    )
    assert "Neg" in loaded(calling(31, 1)).ops


def test_stored_output_of_another_shape(loaded, epcheck):
    data = {"x": np.ones((2, 4), np.float32)}, {"y": np.ones(4, np.float32)}
    with pytest.raises(InputError, match=r"test_data_set_0: .*'y' has shape \[4\]"):
        loaded(epcheck.test_folder("wrong_data", NEGATE, data))
    misdeclared = NEGATE.replace("Neg(a)", "ReduceMax<axes=[0], keepdims=0>(a)")
    assert loaded(epcheck.test_folder("wrong_declaration", misdeclared, data)).stored


def test_subgraphs_nested_too_deeply(loaded):
    proto = parse(NEGATE)
    graph = proto.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    with pytest.raises(InputError, match="nested deeper"):
        loaded(proto)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [([4, 10**6], r"'y' of shape \[1000000, 1000000\]"), ([1] * 10_001, "10,000 runs")],
)
def test_sizes_beyond_a_limit(loaded, sizes, cause):
    with pytest.raises(InputError, match=cause):
        generate(loaded(OUTER), {"N": sizes})


def test_data_against_a_shape_log_names_the_log(loaded, epcheck):
    np.save(epcheck.folder / "x.npy", np.ones((3, 4), np.float32))
    logged = logged_shapes.logged_shapes_of(
        read_log(epcheck.write("log.csv", "N\n8\n")), loaded(NEGATE)
    )
    with pytest.raises(InputError, match=r"log\.csv: .* but 8 in the shape log"):
        logged_shapes.log_steps(logged, parse_inputs([f"x={epcheck.folder / 'x.npy'}"]))


def test_too_many_cases(tmp_path, monkeypatch):
    monkeypatch.setattr(discover, "MAX_CASES", 2)
    for name in "abc":
        (tmp_path / f"{name}.onnx").touch()
    with pytest.raises(InputError, match="more models than the limit of 2"):
        discover.discover([tmp_path])


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize(("rows", "cause"), [(10**12, "over the limit"), (10**8, "truncated")])
def test_array_that_claims_more_than_it_has(loaded, tmp_path, suffix, rows, cause):
    header, path = io.BytesIO(), tmp_path / f"x{suffix}"
    claim = {"descr": "<f4", "fortran_order": False, "shape": (rows, 4)}
    np.lib.format.write_array_header_1_0(header, claim)
    path.write_bytes(header.getvalue())
    if suffix == ".npz":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match=f"x{suffix}: .*{cause}"):
        generate(loaded(NEGATE), {}, parse_inputs([f"x={path}"]))


def test_crash_in_onnx_is_contained(loaded, tmp_path, monkeypatch):
    # Only a fork has the planted crashes.
    monkeypatch.setattr(forked_call, "_CALLS_WITHOUT_WORKER", 10**9)
    for module, name in [
        (onnx.shape_inference, "infer_shapes"),
        (onnx.inliner, "inline_local_functions"),
        (onnx.checker, "check_model"),
    ]:
        monkeypatch.setattr(module, name, lambda *_, **__: ctypes.string_at(0))
    model = loaded(calling(1, 1))
    assert checker_complaint(model) == "ONNX's checker crashed on it (SIGSEGV)"
    monkeypatch.setattr(onnx.parser, "parse_model", lambda _: os.abort())
    (tmp_path / "m.onnxtxt").write_text(HEADER + NEGATE)
    with pytest.raises(InputError, match=r"m\.onnxtxt: ONNX's parser crashed"):
        loaded(tmp_path / "m.onnxtxt")


def test_native_code_can_take_neither_all_memory_nor_for_ever(monkeypatch):
    with pytest.raises(forked_call.NativeCrashError, match="ran out of memory"):
        forked_call.call_in_fork("it", lambda: bytes(len(bytes(4 << 30)) * 0), 0)
    monkeypatch.setattr(forked_call, "SECONDS", 1)
    with pytest.raises(forked_call.NativeCrashError, match="within 1 s"):
        forked_call.call_in_fork("it", lambda: ctypes.PyDLL(None).sleep(1000), 0)


def test_weights_beyond_2_gib_in_their_file(epcheck):
    proto = parse(WEIGHTED)
    external(proto.graph.initializer[0], "w").external_data.add(key="offset", value=str(2**32))
    with (epcheck.folder / "w").open("wb") as file:
        file.truncate(2**32 + 16)
    weights, path = proto.graph.initializer, epcheck.folder / "m.onnx"
    assert external_files(weights, path) == [epcheck.folder / "w"]
    weights[0].dims[:] = [2**30]
    limits.check_model_file(proto)
    with pytest.raises(InputError, match=f"{2**32 + 16} bytes of {2**33}"):
        external_files(weights, path)

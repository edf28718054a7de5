"""The cases of ONNX Runtime's fused and quantized operators cover what they should."""

import functools
import importlib.util
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest

from epcheck.loading.load import checker_complaint
from epcheck.model import contrib_schemas
from epcheck.model.types import Step
from epcheck.oracle.kernels import fused, quantized
from epcheck.suites import edge
from support import open_run_context, provider_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_context(tmp_path_factory):
    with closing(open_run_context(tmp_path_factory.mktemp("contrib"))) as run_context:
        yield run_context


@functools.cache
def specs():
    return {spec.name.replace("com.microsoft.", ""): spec for spec in edge.plans(0)}


def operands(name):
    """The model's nodes, the values of its first run by name, and the names of its constants."""
    graph = specs()[name].build()
    proto = graph.model().graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.initializer}
    return proto.node, constants | graph.feeds[0], set(constants)


def test_the_stored_schemas_are_those_of_the_installed_runtime(tmp_path, monkeypatch):
    path = Path(__file__).parents[3] / "tools" / "write_contrib_schemas.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    tool = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tool)
    monkeypatch.setattr(tool, "FILE", tmp_path / "schemas.json")
    tool.main()
    assert tool.FILE.read_text() == contrib_schemas.FILE.read_text()


def test_every_operator_with_a_kernel_has_a_case():
    assert {spec.subject for spec in specs().values()} >= {*fused.KERNELS, *quantized.KERNELS}


def test_an_operator_that_only_onnx_runtime_has_in_the_standard_domain_is_valid(run_context):
    proto = specs()["values/SimplifiedLayerNormalization-18-float32-ties"].build().model()
    assert checker_complaint(run_context.model(proto)) is None
    proto.graph.node[0].op_type = "MisspeltNormalization"
    assert "MisspeltNormalization" in checker_complaint(run_context.model(proto))


@pytest.mark.parametrize(("op", "fed"), [("MatMulNBits", 0), ("GatherBlockQuantized", 1)])
def test_packed_weights_are_constants_unless_the_case_is_about_inputs(op, fed):
    nodes, _, constants = operands(f"attributes/{op}-18-float32-1")
    for node in nodes:
        assert {name for name in node.input if name} - constants == {node.input[fed]}
    assert not operands(f"constants/{op}-18-float32-inputs")[2]


def test_packed_weights_use_every_byte_and_may_end_inside_a_block():
    nodes, values, _ = operands("corners/MatMulNBits-18-float32-partial4")
    packed = [values[node.input[1]] for node in nodes]
    assert len(np.unique(np.concatenate(packed, axis=None))) == 256
    for node, weights in zip(nodes, packed, strict=True):
        assert 0 < 2 * weights[0].size - values[node.input[0]].shape[-1] < 2 * weights.shape[2]


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("corners/MatMulNBits-18-float32-partial8", "pass"),
        ("corners/GatherBlockQuantized-18-float32-odd_blocks", "pass"),
        ("corners/Tokenizer-18-string-separators", "pass"),
        ("values/QLinearConcat-18-int8-limits", "pass"),
        ("values/Crop-9-float32-extreme", "pass"),
        ("values/GroupNorm-18-float32-ties", "unsupported"),
        ("corners/MatMulNBits-18-float32-groups", "fail"),  # it ignores the packed zero points
    ],
)
def test_verdicts_on_the_cpu(run_context, name, status):
    graph = specs()[name].build()
    assert run_context.check("cpu", "check_parity", graph.model(), graph.feeds[0]).status == status


@pytest.mark.parametrize(
    "name",
    [
        "attributes/BiasSoftmax-18-float32-0",
        "attributes/SkipGroupNorm-18-float32-0",
        "attributes/NhwcFusedConv-18-float16-0",
        "attributes/QLinearReduceMean-18-uint8-0",
        "corners/QMoE-18-float16-separate",
    ],
)
def test_the_reference_evaluates_what_the_cpu_provider_cannot(run_context, name):
    graph = specs()[name].build()
    steps = [Step(feeds, {}) for feeds in graph.feeds]
    proto = graph.model()
    answer = run_context.oracle.answer(run_context.model(proto), steps, "fp32")
    for declared in proto.graph.output:
        output = answer[0][declared.name]
        assert (output.source, output.doubt) == ("the float64 evaluation", None)
        assert output.value.ndim == len(declared.type.tensor_type.shape.dim)


def test_an_attribute_that_the_runtime_is_too_old_for_is_unsupported(run_context):
    graph = specs()["values/Gelu-18-float32-ties"].build()
    proto = graph.model()
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("from_the_future", 1))
    verdict = run_context.check("cpu", "check_parity", proto, graph.feeds[0])
    assert verdict.status == "unsupported"
    assert "from_the_future" in verdict.message


def test_a_float16_node_without_a_kernel_is_unsupported_in_an_older_release(run_context_with):
    """Release 1.24 casts the node to float32, and then calls the model invalid."""
    run_context = run_context_with(provider_table("openvino"))
    graph = specs()["neighbours/NhwcFusedConv-18-float16-cast"].build()
    verdict = run_context.check("openvino", "check_parity", graph.model(), graph.feeds[0])
    assert verdict.status == "unsupported"
    assert "InsertedPrecisionFreeCast" in verdict.message

"""`memcpy` on models with odd names, stale shapes or functions, or that a provider can't load."""

import onnx
import onnx.inliner
import pytest

from epcheck.checks.memcpy import view as copies_view
from epcheck.errors import InputError
from epcheck.records.results import Result
from support import HEADER, needs_dry, parse

pytestmark = needs_dry

ISLAND = "g (float[N,4] x) => (float[N,4] y) { a = Relu(x) b = Hardmax(a) y = Exp(b) }"
WITH_FUNCTION = """<ir_version: 9, opset_import: ["": 22, "own": 1]>
    g (float[N,4] x) => (float[N,4] y) { a = own.F(x) y = Exp(a) }
    <domain: "own", opset_import: ["": 22]> F (i) => (o) { r = Relu(i) o = Elu(r) }"""


@pytest.mark.parametrize("name", ["one\ntwo", "one\rtwo", "\x1b[31mred", "all for one"])
def test_tensor_name_that_the_log_mangles_raises_no_alarm(run_context, name):
    proto = parse(ISLAND)
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = name
    report = run_context.explain("tensorrt-dry", proto)
    assert {each.copy.tensor for each in report.copies} == {name, "b"}


def test_duplicate_node_names_are_the_models_fault(run_context):
    proto = parse(ISLAND)
    for node in proto.graph.node:
        node.name = "same"
    with pytest.raises(InputError, match="3 nodes of one graph are named 'same'"):
        run_context.target("cuda-dry").check_memcpy(run_context.model(proto))


def test_model_with_copies_of_its_own_gets_no_count(run_context):
    verdict = run_context.check(
        "cuda-dry", "check_memcpy", ISLAND.replace("Hardmax", "MemcpyToHost")
    )
    assert (verdict.status, verdict.metrics["to_host"]) == ("inconclusive", None)
    assert "Memcpy nodes of its own" in verdict.message


def test_placement_lists_the_operators_of_a_provider_that_takes_every_node(run_context):
    target = run_context.target("cuda-dry")
    placement = target.placement(run_context.model(parse(ISLAND.replace("Hardmax", "Exp"))))
    assert placement.nodes == {target.provider: 3}
    assert sorted(placement.ops[target.provider]) == ["Exp", "Exp", "Relu"]


def test_shapes_declared_at_another_size_are_not_believed(run_context):
    stale = ISLAND.replace("{", "<float[1,4] a, float[1,4] b> {")
    assert {each.shape for each in run_context.explain("cuda-dry", stale, N=8).copies} == {(8, 4)}


def test_sizes_behind_nodes_turned_channels_last(run_context):
    text = """g (float[N,1,8,6] x) => (float[N,1,4,3] y)
        <float[2,1,1,1] w = {2, 3}, float[1,2,1,1] v = {2, 3}> {
        a = Conv<strides = [2, 2]>(x, w) b = Hardmax(a) y = Conv(b, v) }"""
    copies = run_context.explain("webgpu", text, N=5).copies
    assert [(each.node, each.shape) for each in copies] == [("Hardmax(b)", (5, 4, 3, 2))] * 2


def test_float16_node_with_a_weight_has_its_cause(run_context):
    text = """g (float16[N,4] x) => (float16[N,4] y) <float16[4] w = {1, 2, 3, 4}> {
        a = Abs(x) b = Mean(a, w) y = Neg(b) }"""
    assert {c.cause.reason for c in run_context.explain("cuda-dry", text).copies} == {"operator"}


@pytest.mark.parametrize(
    ("source", "change"),
    [
        (WITH_FUNCTION, "opset 21"),
        (
            """g (uint8[N,1,4,4] x) => (uint8[N,1,3,3] y) {
            a = Transpose<perm = [0, 1, 3, 2]>(x) m = Max(a, x)
            y = MaxPool<kernel_shape = [2, 2]>(m) }""",
            "int32 for uint8 in Max",
        ),
    ],
    ids=["in a function", "type that another node can't take"],
)
def test_remedy_is_found(run_context, source, change):
    (remedy,) = run_context.explain("cuda-dry", source).remedies
    assert (remedy.change, remedy.copies.total) == (change, 0)


def test_node_is_shown_though_its_name_begins_as_the_tensors(run_context):
    verdict = run_context.check("cuda-dry", "check_memcpy", ISLAND.replace("b = ", "[argmax] b = "))
    assert verdict.status == "pass"
    result = Result("island", "cuda-dry", "memcpy", "pass", metrics=verdict.metrics)
    lines = copies_view.details(result, verbose=False)
    assert "to host: 'a' float[4,4] for argmax" in "".join(t for line in lines for t, _ in line)


@pytest.mark.parametrize("name", ["cuda-dry", "tensorrt-dry"])
def test_size_that_depends_on_values_blocks_a_capture(run_context, name):
    text = "g (float[N,4] x) => (int64[2,K] y) { a = Relu(x) y = NonZero(a) }"
    (blocker,) = run_context.explain(name, text).capture.blockers
    assert "NonZero" in blocker


def test_input_that_a_replay_would_ignore_is_named(run_context):
    text = "g (float[1,1] x, int64[2] s) => (float[A,B] y) { a = Relu(x) y = Expand(a, s) }"
    capture = run_context.explain("cuda-dry", text).capture
    assert "inputs read on the host (s)" in capture.caveats[0]


def test_branches_of_a_type_that_the_provider_cannot_pass_on_are_predicted(run_context):
    text = """g (float[N,4] x, bool go) => (double[N,4] y) { a = Relu(x) y = If(go) <
        then_branch = t () => (double[N,4] p) { p = Cast<to = 11>(a) },
        else_branch = e () => (double[N,4] q) { n = Neg(a) q = Cast<to = 11>(n) }> }"""
    assert not run_context.explain("webgpu", text).prediction.undecided


def with_shape_declared(proto):
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("b", 1, ["N", 4]))
    return proto


@pytest.mark.parametrize(
    ("source", "cure", "cured"),
    [
        (WITH_FUNCTION, "inline_local_functions", onnx.inliner.inline_local_functions),
        (
            HEADER.replace('"": 17', '"": 17, "ai.onnx.ml": 3')
            + ISLAND.replace("Hardmax", "ai.onnx.ml.Normalizer"),
            "declare that tensor's shape",
            with_shape_declared,
        ),
    ],
    ids=["function", "shape"],
)
def test_tensorrt_load_failure_names_a_cure_that_works(run_context_with, source, cure, cured):
    run_context = run_context_with("")
    refused = run_context.check("tensorrt-dry", "check_memcpy", source)
    assert cure in refused.message.partition("\ncure: ")[2]
    proto = cured(onnx.parser.parse_model(source))
    assert run_context.check("tensorrt-dry", "check_memcpy", proto).status == "pass"

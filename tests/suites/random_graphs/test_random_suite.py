"""The random graphs are valid, repeatable, and made of what the provider takes."""

import collections
from dataclasses import replace

import numpy as np
import onnx
import pytest

from epcheck.baselines.recorded_failures import difference, record_of
from epcheck.errors import InputError
from epcheck.model.graph import graph_digest, nested_nodes
from epcheck.oracle.node_values import evaluate
from epcheck.records.results import Result
from epcheck.suites import options_for, refuse_idle_options, suite_case, suite_cases
from epcheck.suites.random_graphs import plan, probes
from epcheck.suites.random_graphs.probes import TakenOperators
from epcheck.suites.scopes import scope_of

OPS = [
    "Add",
    "Conv",
    "MatMul",
    "Mul",
    "Neg",
    "Abs",
    "Sin",
    "Softsign",
    "Atan",
    "Flatten",
    "Relu",
    "Softmax",
    "Transpose",
]
TAKEN = TakenOperators(dict.fromkeys(OPS, ("float32",)))


@pytest.fixture(scope="module")
def graphs():
    return [plan.build(f"random/{number}", TAKEN, evaluate) for number in range(24)]


def test_ids_name_their_seed_and_options_need_the_suite():
    assert suite_cases("random", {})[17].id == "random/17"
    timed = suite_cases("random", {"random-time": "20", "random-seed": "3"})
    assert [scope_of(case.id) for case in (timed[0], timed[-1])] == ["random/seed3", "random/seed4"]
    assert options_for(suite_case("random/seed7/2")) == ["--suite", "random", "--random-seed", "7"]
    with pytest.raises(InputError, match="--random-time needs --suite random"):
        refuse_idle_options({"random-time": "1"}, ["edge"])


@pytest.mark.slow
def test_graphs_are_valid_and_have_every_feature(graphs):
    seen = collections.Counter()
    for graph in graphs:
        model = graph.model()
        onnx.checker.check_model(model, full_check=True)
        nodes, outputs = list(nested_nodes(model.graph.node)), {v.name for v in model.graph.output}
        assert plan.MIN_NODES <= len(nodes) <= plan.MAX_NODES
        assert {node.op_type for node in nodes} <= {*OPS, "If", "Loop", "Identity"}
        assert len(outputs) > 1
        reads = collections.Counter(name for node in nodes for name in set(node.input))
        seen["shared"] += max(reads.values()) > 1
        seen["read output"] += not outputs.isdisjoint(reads)
        seen["both operands"] += any(len(set(node.input)) < len(node.input) for node in nodes)
        seen["body"] += len(nodes) > len(model.graph.node)
        seen["dynamic"] += len({feeds["x"].shape for feeds in graph.feeds}) > 1
    assert min(seen.values()) > 0, seen


@pytest.mark.slow
def test_graphs_pass_on_the_cpu_and_show_an_error_of_one_percent(graphs, run_context_with):
    run_context, caught = run_context_with(), 0
    for number, graph in enumerate(graphs[:4]):
        model = plan.make_model(f"random/{number}", TAKEN, evaluate, "fp32", run_context.scratch)
        assert model.graph_digest == graph_digest(graph.model())
        assert run_context.check("cpu", "check_parity", model).status == "pass"
        right = run_context.executors["cpu"].observe(model, model.stored, "run").runs[0].outputs
        proto = graph.model()
        node = proto.graph.node[len(proto.graph.node) // 2]
        name, node.output[0] = node.output[0], "exact"
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1.01]), "factor"))
        wrong = onnx.helper.make_node("Mul", ["exact", "factor"], [name])
        proto.graph.node.insert(len(proto.graph.node) // 2 + 1, wrong)
        steps = (replace(model.stored[0], expected=right),)
        planted = replace(run_context.model(proto), stored=steps, fixed=True)
        caught += run_context.check("cpu", "check_parity", planted).status == "fail"
    assert caught == 4


def test_a_baseline_entry_excuses_no_graph_of_other_operators():
    def recorded(taken):
        digest = graph_digest(plan.build("random/1", taken, evaluate).model())
        metrics = {"graph_digest": digest}
        return record_of(Result("random/1", "acme", "parity", "fail", metrics=metrics))

    fewer = TakenOperators({"Add": ("float32",)})
    assert difference(recorded(fewer), recorded(fewer)) is None
    assert "another model" in difference(recorded(fewer), recorded(TAKEN))


def test_probing_finds_operators_beside_one_that_fails_and_their_attributes(monkeypatch):
    recipes = {op: probes.RECIPES[op] for op in ("Add", "Conv", "Relu", "Tanh")}
    monkeypatch.setattr(probes, "RECIPES", recipes)

    def is_plain(node):
        return node.op_type == "Add" or "strides" not in {each.name for each in node.attribute}

    def place_nodes(model):
        nodes = [node for node in model.graph.node if node.op_type != "Relu"]
        if any(node.op_type == "Tanh" for node in nodes):
            return None
        if model.graph.input[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            return {}
        declined = {node.op_type for node in nodes if not is_plain(node)}
        return {node.op_type: node.op_type not in declined for node in filter(is_plain, nodes)}

    taken = probes.probe(place_nodes)
    assert taken.types == {"Add": ("float32",), "Conv": ("float32",)}
    models = [plan.build(f"random/{number}", taken, evaluate).model() for number in range(3)]
    convs = [node for model in models for node in model.graph.node if node.op_type == "Conv"]
    assert convs
    assert all(map(is_plain, convs))

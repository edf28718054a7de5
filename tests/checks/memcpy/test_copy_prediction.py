"""The predicted copies are the real ones, and a runtime that broke a rule would be caught."""

from collections import Counter
from dataclasses import replace

import pytest
from random_graphs import random_graph

from epcheck.checks.memcpy import copy_rules
from epcheck.checks.memcpy.analysis import graphs
from epcheck.checks.outcomes import CheckFailed
from epcheck.records.copies import Copy, PlacedGraph, PlacedNode, Port
from support import needs_dry

pytestmark = pytest.mark.slow

BRANCH = ("If(y).then_branch",)


@pytest.mark.parametrize("name", [pytest.param("cuda-dry", marks=needs_dry), "webgpu"])
def test_random_graphs(run_context, name):
    reasons, depths = set(), set()
    for seed in range(200):
        report = run_context.explain(name, random_graph(seed))
        assert all("could not be tried" in gap for gap in report.gaps), seed
        assert Counter(report.prediction.copies) == Counter(c.copy for c in report.copies), seed
        reasons |= {each.cause.reason for each in report.copies}
        depths |= {len(each.copy.scope) for each in report.copies}
    assert {"operator", "host_input", "shape_arithmetic"} <= reasons
    assert "unknown" not in reasons
    assert depths == {0, 1, 2, 3}


def add(tensor, direction, scope=()):
    """A fault that adds one copy to those that were inserted."""
    return lambda copies: [*copies, Copy(scope, tensor, direction)]


def drop(tensor):
    """A fault that removes a tensor's copies from those that were inserted."""
    return lambda copies: [copy for copy in copies if copy.tensor != tensor]


def all_to_host(copies):
    return [replace(copy, direction="to_host") for copy in copies]


@needs_dry
@pytest.mark.parametrize(
    ("name", "fault", "complaint"),
    [
        ("fanout_to_gpu", add("a", "from_host"), "'a' is copied 2 times"),
        ("cpu_island", drop("a"), "'a' is not copied to the host"),
        ("cpu_first", all_to_host, "'a' is copied to the host, not from the host"),
        ("all_gpu", add("a", "to_host"), "'a' is copied, though it is read only on the side"),
        ("cpu_last", add("x", "from_host"), "'x' is copied: a graph input"),
        ("input_both_sides", drop("x"), "'x' is not copied: a graph input"),
        ("shared_initializer", add("w", "from_host"), "'w' is copied: an initializer"),
        ("if_implicit_cpu_only", add("a", "to_host"), "'a' is copied, though"),
        ("if_implicit_cpu_only", add("a", "from_host", BRANCH), "is copied: a value that enters"),
        ("loop_implicit_both_sides", drop("a"), "in Loop(y).body is not copied: a value that"),
        ("gpu_value_to_cpu_input", drop("s"), "'s' is not copied to the host"),
        ("shape_subgraph", add("s", "to_host"), "'s' is copied, though"),
    ],
)
def test_planted_violation_fails_the_check(run_context, monkeypatch, name, fault, complaint):
    assert run_context.check("cuda-dry", "check_memcpy", name).status == "pass"
    compare = copy_rules.compare
    monkeypatch.setattr(
        copy_rules, "compare", lambda g, inserted, ok: compare(g, fault(inserted), ok)
    )
    with pytest.raises(CheckFailed) as failed:
        run_context.target("cuda-dry").check_memcpy(run_context.model(name))
    verdict = failed.value.verdict
    assert (verdict.kind, verdict.blame) == ("invariant", "runtime")
    assert complaint in verdict.message


@needs_dry
def test_copy_between_tensorrt_and_cuda_would_be_caught(run_context, monkeypatch):
    text = "g (float[N,4] x) => (float[N,4] y) { a = Relu(x) b = Neg(a) y = Exp(b) }"
    verdict = run_context.check("tensorrt-dry", "check_memcpy", text)
    assert (verdict.status, len(verdict.metrics["nodes"])) == ("pass", 2)
    assert verdict.metrics["predicted"]["to_host"] == verdict.metrics["to_host"] == 0
    monkeypatch.setattr(copy_rules, "locate", lambda *_: [Copy((), "a", "to_host")])
    with pytest.raises(CheckFailed, match="'a' is copied, though"):
        run_context.target("tensorrt-dry").check_memcpy(run_context.model(text))


@needs_dry
def test_log_that_misses_copies_is_lost_evidence(run_context, monkeypatch):
    remove_copies = graphs.remove_copies
    one_more = add("a", "to_host")
    monkeypatch.setattr(graphs, "remove_copies", lambda g: (one_more(remove_copies(g)[0]), set()))
    verdict = run_context.check("cuda-dry", "check_memcpy", "all_gpu")
    assert (verdict.status, verdict.metrics["to_host"]) == ("inconclusive", None)


def two_nodes(written, read):
    """A graph in which one node writes `t` in one memory, and another reads it in another."""
    first = PlacedNode("A", "", "Acme", (), (Port("t", written),))
    return PlacedGraph((first, PlacedNode("B", "", "Acme", (Port("t", read),), ())))


def test_what_is_not_known_raises_no_alarm_and_excuses_only_itself():
    graph = two_nodes("device", None)
    for inserted in ([], [Copy((), "t", "to_host")]):
        prediction = copy_rules.compare(graph, inserted)
        assert (prediction.violations, prediction.undecided) == ((), ("t",))
    assert copy_rules.compare(graph, [Copy((), "t", "from_host")]).violations


def test_disagreement_with_a_graph_that_is_not_exact_is_undecided():
    prediction = copy_rules.compare(two_nodes("device", "host"), [], exact=False)
    assert (prediction.violations, prediction.undecided) == ((), ("t",))

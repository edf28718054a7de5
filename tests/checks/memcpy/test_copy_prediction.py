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

BRANCH = ("If(y).then_branch",)


@pytest.mark.parametrize("name", [pytest.param("cuda-dry", marks=needs_dry), "webgpu"])
def test_random_graphs(copies_run_context, name):
    reasons, depths = set(), set()
    for seed in range(200):
        report = copies_run_context.explain(name, random_graph(seed))
        assert not report.gaps, seed
        assert Counter(report.prediction.copies) == Counter(c.copy for c in report.copies), seed
        reasons |= {each.cause.reason for each in report.copies}
        depths |= {len(each.copy.scope) for each in report.copies}
    assert {"operator", "host_input", "shape_arithmetic"} <= reasons
    assert "unknown" not in reasons
    assert depths == {0, 1, 2, 3}


def add(tensor, direction, scope=()):
    return lambda copies: [*copies, Copy(scope, tensor, direction)]


def drop(tensor):
    return lambda copies: [copy for copy in copies if copy.tensor != tensor]


def turn(copies):
    return [replace(copy, direction="to_host") for copy in copies]


@needs_dry
@pytest.mark.parametrize(
    ("name", "fault", "complaint"),
    [
        ("fanout_to_gpu", add("a", "from_host"), "'a' is copied 2 times"),
        ("cpu_island", drop("a"), "'a' is not copied to the host"),
        ("cpu_first", turn, "'a' is copied to the host, not from the host"),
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
def test_planted_violation_fails_the_check(copies_run_context, monkeypatch, name, fault, complaint):
    assert copies_run_context.check("cuda-dry", "check_memcpy", name).status == "pass"
    compare = copy_rules.compare
    monkeypatch.setattr(copy_rules, "compare", lambda g, seen, ok: compare(g, fault(seen), ok))
    with pytest.raises(CheckFailed) as failed:
        copies_run_context.target("cuda-dry").check_memcpy(copies_run_context.model(name))
    verdict = failed.value.verdict
    assert (verdict.kind, verdict.blame) == ("invariant", "runtime")
    assert complaint in verdict.message


@needs_dry
def test_copy_between_tensorrt_and_cuda_would_be_caught(copies_run_context, monkeypatch):
    text = "g (float[N,4] x) => (float[N,4] y) { a = Relu(x) b = Neg(a) y = Exp(b) }"
    verdict = copies_run_context.check("tensorrt-dry", "check_memcpy", text)
    assert (verdict.status, len(verdict.metrics["nodes"])) == ("pass", 2)
    assert verdict.metrics["predicted"]["to_host"] == verdict.metrics["to_host"] == 0
    monkeypatch.setattr(copy_rules, "locate", lambda *_: [Copy((), "a", "to_host")])
    with pytest.raises(CheckFailed, match="'a' is copied, though"):
        copies_run_context.target("tensorrt-dry").check_memcpy(copies_run_context.model(text))


@needs_dry
def test_log_that_misses_copies_is_lost_evidence(copies_run_context, monkeypatch):
    take_out = graphs.take_out_copies
    one_more = add("a", "to_host")
    monkeypatch.setattr(graphs, "take_out_copies", lambda g: (one_more(take_out(g)[0]), set()))
    verdict = copies_run_context.check("cuda-dry", "check_memcpy", "all_gpu")
    assert (verdict.status, verdict.metrics["to_host"]) == ("inconclusive", None)


def two_nodes(written, read):
    first = PlacedNode("A", "", "Acme", (), (Port("t", written),))
    return PlacedGraph((first, PlacedNode("B", "", "Acme", (Port("t", read),), ())))


def test_what_is_not_known_raises_no_alarm_and_excuses_only_itself():
    graph = two_nodes("device", None)
    for seen in ([], [Copy((), "t", "to_host")]):
        prediction = copy_rules.compare(graph, seen)
        assert (prediction.violations, prediction.undecided) == ((), ("t",))
    assert copy_rules.compare(graph, [Copy((), "t", "from_host")]).violations


def test_disagreement_with_a_graph_that_is_not_exact_is_undecided():
    prediction = copy_rules.compare(two_nodes("device", "host"), [], exact=False)
    assert (prediction.violations, prediction.undecided) == ((), ("t",))

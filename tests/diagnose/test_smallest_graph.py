"""Shrinking makes tensors and subgraph bodies smaller, on a real fault of the optimizer."""

import onnx
import pytest

from epcheck.checks.outcomes import CheckFailed, PendingResult
from epcheck.diagnose.blame import blame
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.smaller_bodies import with_smaller_bodies
from epcheck.diagnose.smallest_graph import describe, smallest_graph
from epcheck.records.results import Result
from epcheck.results import findings
from support import HEADER

MATVEC_IN_A_LOOP = """
    g (float[24,24] a, float[24] v) => (float[24] y) <int64 trips = {3}, bool on = {1}> {
      y = Loop(trips, on, v) <body = b (int64 i, bool go, float[24] s) => (bool more, float[24] r) {
        more = Identity(go) t = Transpose<perm=[1,0]>(a) p = MatMul(t, s) r = Softsign(p) }>
    }
"""


@pytest.mark.slow
def test_a_fault_in_a_loop_comes_down_to_its_nodes_and_a_small_matrix(run_context_with):
    run_context, pending = run_context_with(), PendingResult()
    model = run_context.model(MATVEC_IN_A_LOOP)
    with pytest.raises(CheckFailed):
        run_context.target("cpu", pending).check_parity(model)
    failure = pending.failure_to_blame
    with Rerunner(run_context, "cpu", model, 120, reuse_workers=True) as rerunner:
        smallest = smallest_graph(rerunner, failure, blame(rerunner, failure))
    _, metrics = describe(smallest, failure.output)
    assert metrics["smallest"] == {"nodes": ["Transpose", "MatMul"], "elements": 6, "runs": 1}
    assert metrics["subjects"] == ["MatMul", "Transpose"]


def test_an_if_gives_way_to_each_branch_and_then_loses_nodes():
    model = onnx.parser.parse_model(f"""{HEADER} g (bool c, float[2] x) => (float[2] y) {{
        y = If(c) <then_branch = t () => (float[2] a) {{ n = Neg(x) a = Add(n, x) }},
                   else_branch = e () => (float[2] b) {{ b = Abs(x) }}> }}""")
    versions = list(with_smaller_bodies(model))
    for version in versions:
        onnx.checker.check_model(version, full_check=True)
    ops = [[node.op_type for node in version.graph.node] for version in versions]
    assert ops[:2] == [["Neg", "Add", "Identity"], ["Abs", "Identity"]]
    then_branches = [version.graph.node[0].attribute[0].g for version in versions[2:5]]
    assert [len(branch.node) for branch in then_branches] == [2, 2, 1]


def test_random_graphs_join_the_finding_of_their_cause():
    def failure(case, ops, **metrics):
        ops = tuple(ops.split())
        return Result(
            case, "acme", "parity", "fail", False, "mismatch", "provider", "", ops, metrics
        )

    found = findings.group(
        [
            failure("edge/shapes/Conv-18-float32-low", "Conv"),
            failure("random/1", "Add Conv Relu", subjects=["Conv"], smallest={}),
            failure("random/2", "Abs Conv Mul Relu Sin"),
            failure("random/3", "Add Conv Relu", subjects=["Add", "Relu"], smallest={}),
            failure("random/4", "Abs Mul Relu Sin"),
        ]
    )
    assert sorted(sorted(result.case for result in each.results) for each in found) == [
        ["edge/shapes/Conv-18-float32-low", "random/1", "random/2"],
        ["random/3"],
        ["random/4"],
    ]

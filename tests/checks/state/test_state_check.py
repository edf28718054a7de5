"""The `state` check names each fault that is planted, and raises no alarm without one."""

from contextlib import closing
from pathlib import Path

import pytest

from epcheck.checks.state.faults import TITLES
from epcheck.checks.state.observe import worker_of
from epcheck.records.messages import Request
from epcheck.records.results import Result
from epcheck.results import findings
from support import open_run_context, sample_table

PRODUCT = """product (float[N,2] x) => (float[N,4] y)
    <float[2,4] w = {1, 2, 3, 4, 5, 6, 7, 8}> { y = MatMul(x, w) }"""
PLANTED = (Path(__file__).parent / "planted_state.py").read_text()


@pytest.fixture(scope="module")
def run_context(tmp_path_factory):
    with closing(open_run_context(tmp_path_factory.mktemp("state"))) as context:
        yield context


def check(run_context, target, source):
    model = run_context.model(source)
    return run_context.verdict(target, lambda target: target._check("state", model))


def check_with(run_context, fault):
    worker = worker_of(run_context.target("cpu")._context)
    response = worker.ask(Request("builtins", "exec", (PLANTED, {"FAULT": fault})), "call", 60)
    assert response.failure is None
    verdict = check(run_context, "cpu", PRODUCT)
    worker.stop()
    return verdict


@pytest.mark.slow
@pytest.mark.parametrize("fault", [name for name in TITLES if name != "buffers"])
def test_a_planted_fault_is_named(run_context, fault):
    verdict = check_with(run_context, fault)
    assert (verdict.status, verdict.metrics["faults"]) == ("fail", [fault]), verdict.message
    assert verdict.message.startswith(TITLES[fault])


@pytest.mark.slow
def test_a_crash_names_its_part_and_costs_one_result(run_context):
    verdict = check_with(run_context, "crash")
    assert (verdict.kind, verdict.metrics["faults"]) == ("crash", ["threads"])
    healthy = check(run_context, "cpu", PRODUCT)
    assert (healthy.status, healthy.metrics["untested"]) == ("pass", [])
    assert healthy.metrics["overlaps"] > 0


@pytest.mark.slow
def test_other_rounding_in_each_run_is_no_fault(run_context):
    assert check_with(run_context, "rounding").status == "pass"


@pytest.mark.slow
def test_caches_that_grow_to_a_bound_are_no_leak(run_context_with):
    verdict = check_with(run_context_with(), "bounded_caches")
    assert verdict.status == "pass", verdict.message


@pytest.mark.slow
def test_a_kernels_shared_scratch_shows_and_a_declined_case_costs_no_worker(run_context_with):
    context = run_context_with(sample_table(bug="softmax_shared_scratch"))
    assert check(context, "sample", "state/Det-18-float32-static").status == "fallback"
    assert worker_of(context.target("sample")._context).startup.value is None
    verdict = check(context, "sample", "state/Softmax-18-float32-static")
    assert verdict.metrics["faults"] in (["threads"], ["session_threads"])


def test_findings_group_by_fault_and_name_few_operators_apart():
    def failure(op, fault):
        metrics = {"faults": [fault], "symptom": TITLES[fault]}
        case = f"state/{op}-18-float32-static"
        return Result(case, "acme", "state", "fail", kind="invariant", ops=(op,), metrics=metrics)

    leaking = [failure(op, "run_leak") for op in ("Abs", "Neg", "Exp", "Log")]
    found = findings.group([*leaking, failure("Sqrt", "overrun"), failure("Conv", "overrun")])
    assert sorted((each.title, len(each.subjects)) for each in found) == [
        ("a run writes outside its output", 1),
        ("a run writes outside its output", 1),
        ("runs leak", 4),
    ]

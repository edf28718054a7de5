"""ONNX Runtime's own faults and unjudged fallbacks, in every consumer of results."""

from dataclasses import replace

import pytest

from epcheck import cli
from epcheck.baselines import file as baseline
from epcheck.baselines import stale
from epcheck.baselines.cpu_defects import from_the_cpu
from epcheck.records.messages import CPU
from epcheck.records.observations import Placement, SessionRecord
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.report import terminal
from epcheck.report.exports import junit, markdown
from epcheck.results import findings, status, store
from epcheck.results.compare import verdicts
from epcheck.results.derived import derive

PASS = Result("edge/abs", "acme", "parity", "pass", ops=("Abs",))
WRONG = Result("edge/pad", "acme", "parity", "fail", False, "mismatch", "runtime", "off", ("Pad",))
FAULT = replace(WRONG, ort_fault=True)
UNJUDGED = Result("edge/pad", "acme", "parity", "fallback", metrics={"unjudged": True})


def run_of(*results, **asked):
    environment = {"started": "2026-03-08T02:00:00+00:00"}
    return derive(Results(1, environment, {"acme": TargetInfo(True)}, results, asked=asked))


def test_it_does_not_turn_a_run_red_and_proves_nothing():
    assert status.conclude(run_of(PASS, FAULT))[0] == status.OK
    assert status.conclude(run_of(FAULT))[0] == status.NOT_CHECKED


@pytest.mark.parametrize(("nodes", "is_known"), [({CPU: 2}, True), ({CPU: 1, "Acme": 1}, False)])
def test_an_entry_for_cpu_does_not_excuse_a_fused_node_that_the_provider_ran(nodes, is_known):
    places = {"Erf 13 float": "gone", "Pad 18 float": "cpu"}
    result = replace(WRONG, blame="unknown", metrics={"operators": places})
    record = SessionRecord("Acme", False, placement=Placement(nodes))
    judged = from_the_cpu(result, record, lambda as_cpu: replace(as_cpu, known=True))
    assert judged.known == is_known


def test_every_report_has_it_apart_and_last():
    own = replace(WRONG, case="edge/pad2", blame="provider")
    run = run_of(FAULT, own, PASS)
    assert [(each["ort_fault"], each["cases"]) for each in run.findings] == [
        (False, ["edge/pad2"]),
        (True, ["edge/pad"]),
    ]
    text = "\n".join("".join(span for span, _ in line) for line in terminal.summary(run))
    assert text.index("FAIL (mismatch)") < text.index("ONNX Runtime's own faults: 1 failure")
    assert "1 pass, 1 fail, 1 ORT fault" in text
    assert "### ONNX Runtime's own faults, not held against the provider (1)" in markdown.render(
        run
    )
    assert 'failures="1" errors="0" skipped="1"' in junit.render(run)
    assert '<skipped type="ONNX Runtime\'s fault"' in junit.render(run)


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (replace(PASS, case=FAULT.case), FAULT, "new_failure"),
        (UNJUDGED, FAULT, "remark"),
        (FAULT, UNJUDGED, "remark"),
        (WRONG, FAULT, "remark"),
        (FAULT, WRONG, "new_failure"),
        (FAULT, replace(PASS, case=FAULT.case), "gained_coverage"),
    ],
)
def test_only_a_lost_pass_or_a_failure_of_the_providers_is_a_change_for_the_worse(old, new, kind):
    assert verdicts.of_pair(old, new).kind == kind


def test_merge_history_and_baseline_keep_it_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "night").mkdir()
    store.write(run_of(PASS, FAULT), tmp_path / "night")
    assert cli.main(["merge", "night", "--history", "history", "--format", "none"]) == 0
    assert [result.state for result in store.read(tmp_path / "reports/results.json").results] == [
        "pass",
        "ort_fault",
    ]
    assert cli.main(["baseline"]) == 0
    file = baseline.read(tmp_path / "epcheck-baseline.toml")
    assert (file.known, file.passed[0].case) == ([], ["edge/abs"])


@pytest.mark.parametrize(("blame", "is_stale"), [("runtime", False), ("provider", True)])
def test_an_unjudged_fallback_makes_only_the_providers_own_entry_stale(blame, is_stale):
    place = {"case": "edge/pad", "target": "acme", "check": "parity"}
    entry = baseline.KnownEntry(**place, kind="mismatch", blame=blame, reason="Pad is off.")
    assert bool(run_of(PASS, UNJUDGED, known=stale.record("file", [entry])).stale) == is_stale


def test_a_finding_spans_suites_and_starts_with_its_smallest_case():
    def failure(case, ops, nodes, elements, **metrics):
        metrics |= {"node_count": nodes, "element_count": elements}
        return replace(WRONG, case=case, blame="provider", ops=ops, metrics=metrics)

    results = [
        failure("large/a", ("Pad",), 1, 10**6),
        failure("edge/b", ("Pad",), 2, 8),
        failure("onnx/c", ("Pad",), 1, 24),
        failure("edge/d", ("Abs", "Pad"), 3, 4, subjects=["Abs"], wrong_ops=["Pad"]),
        failure("convnet", ("Conv", "Pad"), 9, 1, wrong_ops=["Pad"]),
    ]
    (finding,) = findings.group(results)
    assert [each.case for each in finding.results] == [
        "onnx/c",
        "large/a",
        "edge/b",
        "edge/d",
        "convnet",
    ]
    assert finding.subjects == ["Pad"]

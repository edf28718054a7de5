"""The verdicts on hand-made session records, and what is read from hand-made logs."""

from dataclasses import replace

import pytest

from epcheck.checks import verdicts
from epcheck.checks.memcpy import judge as memcpy
from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.dry import FAULT_MARK
from epcheck.execution import evidence
from epcheck.model.types import Step
from epcheck.records.messages import CPU, DriverActivity
from epcheck.records.observations import (
    Build,
    CallRecord,
    Copies,
    Placement,
    SessionRecord,
    WorkerFailure,
)

ACME = "AcmeExecutionProvider"
RECORD = SessionRecord(
    ACME, False, CallRecord(1), placement=Placement({ACME: 1}), copies=Copies(1, 2)
)
STEPS = [Step({}, {"N": 1}), Step({}, {"N": 2})]


def with_builds(*counts, written=None):
    """A record with so many builds at creation and in each run, and engine files `written`."""
    stages = [
        CallRecord(9, (Build("engine", 2.0),) * count, None if written is None else written[index])
        for index, count in enumerate(counts)
    ]
    return replace(RECORD, load=stages[0], runs=tuple(stages[1:]))


def test_builds_are_counted_and_timed():
    metrics = rebuilds.judge(
        rebuilds.RebuildsObservation(None, STEPS, with_builds(0, 1, 1), None)
    ).metrics
    assert (metrics["builds"], metrics["build_seconds"]) == ([0, 1, 1], [0, 2, 2])
    assert metrics["dims"] == {"N": [1, 2]}


@pytest.mark.parametrize("record", [with_builds(0, 0, 0), with_builds(0, 1, 0, written=[0, 1, 1])])
def test_lost_evidence_of_builds_is_never_a_count(record):
    verdict = rebuilds.judge(rebuilds.RebuildsObservation(None, STEPS, record, 0))
    assert (verdict.status, verdict.metrics["builds"]) == ("inconclusive", None)


def test_stalls_are_only_suspected():
    record = replace(
        RECORD, runs=(CallRecord(2.0), CallRecord(0.012)), steady_seconds=(0.01, 0.001)
    )
    verdict = rebuilds.judge(rebuilds.RebuildsObservation(None, STEPS, record, 0))
    assert (verdict.status, verdict.metrics["builds"]) == ("inconclusive", None)
    assert [stall["step"] for stall in verdict.metrics["suspected_stalls"]] == [0]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "pass"),
        ({"placement": Placement({CPU: 3})}, "fallback"),
        ({"placement": Placement({})}, "fallback"),
        ({"placement": None}, "inconclusive"),
        ({"copies": None}, "inconclusive"),
        ({"copies": Copies(2, 2)}, "fail"),
    ],
)
def test_a_pass_needs_evidence(change, status):
    assert (
        memcpy.judge(memcpy.MemcpyObservation(replace(RECORD, **change), budget=3)).status == status
    )


@pytest.mark.parametrize(
    ("failure", "driver", "status"),
    [
        (WorkerFailure("error", "run", "no"), DriverActivity(), "fail"),
        (WorkerFailure("error", "run", "no"), DriverActivity(limits=("can't",)), "not_run"),
        (WorkerFailure("error", "run", "no"), DriverActivity(kernel_launches=1), "not_run"),
        (WorkerFailure("crash", "load", "gone", log_tail=FAULT_MARK), DriverActivity(), "not_run"),
        (WorkerFailure("crash", "run", "gone", "SIGSEGV"), DriverActivity(), "not_run"),
    ],
)
def test_dry_drivers_faults_are_not_the_providers(failure, driver, status):
    assert (
        verdicts.of_failure(replace(RECORD, dry=True, driver=(driver,)), failure).status == status
    )
    assert verdicts.of_failure(RECORD, failure).status == "fail"


def log(*messages):
    """A verbose log with these pairs of source file and message."""
    return "".join(
        f"2026-01-01 00:00:00.000000001 [V:onnxruntime:, {source}:1 f] {text}\n"
        for source, text in messages
    )


INSERTER = ("graph_transformer.cc", "GraphTransformer MemcpyTransformer modified: 1")


def test_reworded_log_lines_do_not_read_as_zero_copies():
    known = ("transformer_memcpy.cc", "Add MemcpyToHost before a for Acme")
    assert evidence.copies(log(known, INSERTER)) == Copies(1, 0)
    assert evidence.copies(log(("transformer_memcpy.cc", "Copying a"), INSERTER)) is None
    assert evidence.copies(log(INSERTER, ("state.cc", "  MemcpyToHost (Memcpy)"))) is None
    assert evidence.copies("") is None


def test_copies_alone_are_no_placement():
    lines = [
        "Node placements",
        f" Node(s) placed on [{ACME}]. Number of nodes: 1",
        "  MemcpyToHost (Memcpy)",
        f" Node(s) placed on [{CPU}]. Number of nodes: 1",
        "  Hardmax ()",
    ]
    (placement,) = evidence.placements(log(*(("state.cc", line) for line in lines)))
    assert placement == Placement({CPU: 1}, {CPU: ("Hardmax",)})

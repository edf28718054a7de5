"""What the summary shows and claims, for runs made up of plain results."""

import os
import re
import sys
from dataclasses import replace

import pytest
from rich.cells import cell_len

from epcheck.checks.registry import CHECKS
from epcheck.checks.verdicts import SEEN_DRY
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.report import terminal
from epcheck.results import status

DEVICE = "device_memory", "build_evidence"
TARGETS = {
    "cpu": TargetInfo(True, offers=("real_numbers",)),
    "gpu": TargetInfo(True, offers=(*DEVICE, "real_numbers")),
    "gpu-dry": TargetInfo(True, dry=True, offers=DEVICE),
}
CAUSE = {"op": "Det", "reason": "", "why": "no kernel", "bytes": 8, "unsized": 0, "nodes": []}


def healthy(case="m", copies=0, rebuilds=0):
    counts = {"to_host": copies, "from_host": 0}
    metrics = counts | {"causes": [CAUSE | counts] if copies else []}
    return [
        Result(case, "cpu", "parity", "pass"),
        Result(case, "gpu", "parity", "pass"),
        Result(case, "gpu-dry", "parity", "not_run", message="no real numbers", dry=True),
        Result(case, "cpu", "memcpy", "pass", metrics={"to_host": 0, "from_host": 0}),
        Result(case, "gpu", "memcpy", "pass", metrics=metrics),
        Result(case, "gpu-dry", "memcpy", "pass", metrics=metrics, dry=True),
        Result(case, "gpu-dry", "rebuilds", "pass", metrics={"rebuilds": rebuilds}, dry=True),
    ]


def failure(target="cpu", check="parity", message="in load: no", case="m", **fields):
    dry = target.endswith("-dry")
    fields = {"kind": "error", "blame": "optimizer", "repeat": f"epcheck run {target}"} | fields
    return Result(case, target, check, "fail", message=message + SEEN_DRY * dry, dry=dry, **fields)


def shown(results, verbose=False, targets=TARGETS, **fields):
    lines = terminal.summary(Results(1, {}, targets, tuple(results), **fields), verbose)
    return ["".join(text for text, _ in line).rstrip() for line in lines]


def test_the_cpu_has_no_copies_to_count():
    only = [replace(healthy()[3], metrics={"to_host": 0, "from_host": 0, "budget": 0})]
    lines = shown(only)
    assert "cpu     -" in lines
    assert lines[0].startswith("warning: the budget of copies can't fail")
    assert lines[-1] == "Nothing new failed, but nothing passed either."
    assert not status.is_clean(Results(1, {}, TARGETS, tuple(only)))
    assert "nothing to count" in shown(only, verbose=True)[0]


def test_advice_that_targets_share_stands_once():
    lines = shown(healthy(copies=2))
    assert lines[0] == "memcpy of m on gpu, gpu-dry"
    assert sum("Det: no kernel" in line for line in lines) == 1


def test_fifty_models_fit_a_screen_and_the_largest_counts_are_named():
    results = [r for n in range(50) for r in healthy(f"m{n}", 84 * (n == 31) + n % 2, n)]
    lines = shown(results)
    assert len(lines) <= 32
    assert [line.split() for line in lines[1:3]] == [["m31", "85", "85"], ["m1", "1", "1"]]
    assert "m49       49" in lines
    assert any(re.fullmatch(r"gpu-dry \[dry\] +- +109 copies +1,225 rebuilds", x) for x in lines)
    assert "m2        2" in shown(results, verbose=True)


def test_one_defect_stands_once_and_first_and_another_apart():
    alike = [failure(), failure("gpu"), failure("gpu", "latency"), failure("gpu-dry", "memcpy")]
    other = failure("gpu", "rebuilds", "in run 2: out of memory", blame="provider")
    lines = shown([*alike, other])
    assert lines[0] == "FAIL (error) parity, latency, memcpy of m on cpu, gpu, gpu-dry"
    assert sum(line.startswith("FAIL") for line in lines) == 2
    assert sum(line.startswith("Fix each failure") for line in lines) == 1
    assert "  repeat: epcheck run gpu-dry" in shown(alike, verbose=True)


@pytest.mark.parametrize(
    ("results", "fields", "closing"),
    [
        (healthy()[:2], {}, "Nothing new failed. Proven for m: parity on cpu, gpu."),
        (
            [healthy()[0], failure("gpu"), *healthy("n")[:2]],
            {},
            "1 new failure. Proven: parity of 2 cases on cpu and of 1 case on gpu.",
        ),
        (
            healthy()[5:],
            {},
            "Nothing new failed. Proven for m: copy counts, rebuild counts on gpu-dry [dry]. "
            "A dry run proves no outputs.",
        ),
        (
            [failure(known=True)],
            {},
            "Nothing new failed, but nothing passed either. 1 known failure remains.",
        ),
        (
            [
                healthy()[1],
                Result("mlp", "gpu", "parity", "not_run", metrics={"left_out": True}),
            ],
            {},
            "Nothing new failed. 1 of 2 tests run only with --all-cases. "
            "Proven: parity of 1 case on gpu.",
        ),
        ([], {"complete": False}, "The run was cut short. Nothing was proven."),
        (
            healthy()[:1],
            {"complete": False},
            "The run was cut short. Proven so far for m: parity on cpu.",
        ),
        (
            healthy()[:1],
            {"asked": {"last_failed": True, "filtered": True}},
            "Nothing new failed. This partial run only repeated the last failures. "
            "Proven for m: parity on cpu.",
        ),
        (
            [replace(healthy()[0], metrics={"warnings": ["'y' is constant"]})],
            {"shard": {"index": 1, "count": 4}},
            "Nothing new failed. This is only shard 1 of 4. Proven for m: parity on cpu. "
            "1 pass proves little.",
        ),
    ],
)
def test_the_closing_line_claims_no_more_than_was_proven(results, fields, closing):
    assert shown(results, **fields)[-1] == closing


def test_seven_targets_by_every_check_fit_80_columns_and_line_up():
    targets = {f"{'加速器' if n % 2 else 'accelerator'}-{n}": TARGETS["gpu"] for n in range(7)}
    results = [Result(c, t, check, "pass") for c in "ab" for t in targets for check in CHECKS]
    *lines, closing = shown(results, targets=targets)
    assert max(map(cell_len, lines)) <= 80
    assert "".join(lines).count("2 pass") == 7 * len(CHECKS)
    assert len({cell_len(line.partition("2 pass")[0]) for line in lines if "2 pass" in line}) == 1
    assert closing.endswith("of 2 cases on 7 targets.")


def test_a_terminal_gets_sentences_wrapped_and_commands_whole(monkeypatch):
    command = "epcheck run " + "'a long path/model.onnx' " * 6 + "--target cpu"
    results = [failure(message="word " * 40 + "end", repeat=command)]
    assert f"  {results[0].message}" in shown(results)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setitem(os.environ, "COLUMNS", "80")
    lines = shown(results)
    assert [line for line in lines if len(line) > 80] == [f"  repeat: {command}"]
    assert " ".join(lines).count("word") == 40


def test_a_terminal_gets_the_notes_under_a_result_wrapped(monkeypatch):
    copies = healthy(copies=1)[4]
    results = [replace(copies, metrics=copies.metrics | {"gaps": ["word " * 40 + "end"]})]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setitem(os.environ, "COLUMNS", "80")
    lines = shown(results)
    assert max(map(len, lines)) <= 80
    assert " ".join(lines).count("word") == 40


def test_a_selection_that_matches_nothing_is_named_as_the_cause():
    assert shown([], asked={"filtered": True})[0].endswith("no test matches the selection")


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("text", ["::error::x", "a ##[error]x", "##vso[x]", "\x1b[2J\r\u2028::x::"])
def test_users_text_is_no_command_for_a_terminal_or_a_ci(text, verbose):
    results = [*healthy(text, copies=1), failure(case="n", message=f"no\n{text}")]
    for line in shown(results, verbose):
        assert line.isprintable()
        assert not re.search(r"^\s*::|##\w*\[", line)

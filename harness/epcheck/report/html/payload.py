"""Packs a run into the JSON that the page's scripts draw. scripts/data.js unpacks it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from textwrap import dedent
from typing import Any

from epcheck.checks.latency import view as latency_view
from epcheck.checks.registry import CHECKS
from epcheck.lines import DRY_MEANING, Line, printable, target_label
from epcheck.records.latency import shown_latency
from epcheck.records.results import Result, Results
from epcheck.report.html import failures
from epcheck.report.html.words import NO_TARGET, STATES, state_of, tags_of, targets_in_order
from epcheck.report.result_view import details_of
from epcheck.results import coverage, store
from epcheck.results.findings import Finding, digits
from epcheck.results.runners import hardware_in_words, is_dry

_EXACT_IN_JAVASCRIPT = 2**53


class _TextPool(dict[Any, int]):
    """Gives each distinct value a number. Most texts and metrics of a run are repeats."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


class _RowPacker:
    """Packs each result into a list of numbers, which index the shared `texts` and `metrics`."""

    def __init__(self, run: Results) -> None:
        self.texts = _TextPool()
        self.metrics: list[tuple[str, Any]] = []
        self._metric_numbers: dict[tuple[str, str], int] = {}
        self._targets = {name: index for index, name in enumerate(targets_in_order(run))}
        self._states = {state: index for index, state in enumerate(STATES)}
        self._run = run

    def row(self, result: Result) -> list[Any]:
        texts = self.texts
        row = [
            texts[result.case],
            self._targets[result.target or None],
            texts[result.check],
            self._states[state_of(self._run, result)],
            int(is_dry(self._run, result)),
            texts[digits.rounded(result.message) if result.status == "fail" else result.message],
            texts[" ".join(result.ops)],
            [
                self._metric(name, value)
                for name, value in (result.properties | result.metrics).items()
            ],
        ]
        rare: dict[str, object] = {}
        if result.check != "parity":  # scripts/layers.js draws what its view shows
            rare["explanation"] = dedent("\n".join(map(_text, details_of(result, verbose=True))))
        if result.status == "fail" or result.baseline or result.fixed:
            names = ("kind", "blame", "baseline", "fixed", "repeat")
            rare |= {name: getattr(result, name) for name in names}
        if any(rare.values()):
            row.append({name: texts[value] for name, value in rare.items() if value})
        return row

    def _metric(self, name: str, value: Any) -> int:
        """The index of a name and value in `metrics`, where it is added if it is new."""
        number = self._metric_numbers.setdefault((name, repr(value)), len(self.metrics))
        if number == len(self.metrics):
            too_large = type(value) is int and abs(value) > _EXACT_IN_JAVASCRIPT
            self.metrics.append((name, str(value) if too_large else value))
        return number


def as_json(run: Results, findings: Sequence[Finding]) -> str:
    """The page's data. It is safe inside a script element, being ASCII without any "<"."""
    rows = _RowPacker(run)
    data = {
        "results": [rows.row(result) for result in run.results],
        "texts": list(rows.texts),
        "metrics": rows.metrics,
        "states": [{"key": key, **state._asdict()} for key, state in STATES.items()],
        "checks": list(CHECKS),
        "targets": _targets(run),
        "findings": _findings(run, findings),
        "coverageStates": coverage.STATES,
        "isVendorRun": run.is_vendor_run,
        "coverage": [_coverage(*item) for item in run.coverage.items()],
        "latency": _latency(run),
        "comparisons": _comparisons(run),
        "trends": run.trends,
        "environment": run.environment,
        "asked": run.asked,
        "dryMeaning": DRY_MEANING,
    }
    try:
        text = json.dumps(data, separators=(",", ":"), allow_nan=False, default=store.plain)
    except (TypeError, ValueError):  # a bare NaN, which Python's JSON reader lets in
        text = json.dumps(store.plain(data), separators=(",", ":"))
    return text.replace("<", "\\u003c")


def _targets(run: Results) -> list[dict[str, Any]]:
    dry = {result.target for result in run.results if is_dry(run, result)}
    return [
        {
            "name": name,
            "key": printable(name or NO_TARGET),
            "label": name or target_label(run, None),
            "tags": tags_of(run, name, name in dry),
            "info": run.targets.get(name or ""),
        }
        for name in targets_in_order(run)
    ]


def _findings(run: Results, findings: Sequence[Finding]) -> list[dict[str, Any]]:
    numbers = {
        id(result): index for index, result in enumerate(run.results) if result.status == "fail"
    }
    return [
        {
            "kind": failures.kind(finding),
            "subject": failures.subject(finding),
            "title": _title(finding),
            "results": [numbers[id(result)] for result in finding.results],
        }
        for finding in findings
    ]


def _title(finding: Finding) -> str:
    example = finding.example
    return example.baseline if example.known and example.baseline else finding.title


def _comparisons(run: Results) -> list[tuple[str, str]]:
    """Pairs of a case and a sentence on which of two targets is faster at it."""
    by_case = defaultdict(list)
    for comparison in latency_view.comparisons(latency_view.measured_in(run.results)):
        by_case[comparison.first.case].append(comparison)
    return [
        (case, _text(line))
        for case, comparisons in by_case.items()
        for line in latency_view.outcomes(comparisons)
    ]


def _text(line: Line) -> str:
    return "".join(text for text, _ in line)


def _latency(run: Results) -> list[dict[str, Any]]:
    """The timings of each passed or unverified result on a real target."""
    timed = []
    for index, result in enumerate(run.results):
        latency = shown_latency(result.status, result.metrics)
        if latency and not is_dry(run, result):
            timings = [vars(t) | {"series": None, "gpu": t.series.gpu} for t in latency.timings]
            hardware = hardware_in_words(latency.conditions) if latency.conditions else None
            timed.append(
                vars(latency) | {"result": index, "timings": timings, "hardware": hardware}
            )
    return timed


def _coverage(target: str, covered: Mapping[str, Any]) -> dict[str, Any]:
    """A target's coverage, with each opset's types joined by state, since most are untested."""
    operators = []
    for name, opsets in covered["operators"].items():
        rows = []
        for opset, cells in opsets.items():
            by_state: dict[str, list[str]] = {}
            for dtype, state in cells.items():
                by_state.setdefault(state, []).append(dtype)
            rows.append([opset, {state: " ".join(types) for state, types in by_state.items()}])
        operators.append([name, rows])
    by_type = [[name, list(row.items())] for name, row in covered.get("by_type", {}).items()]
    suspects = list(covered.get("suspects", {}).items())
    packed = {"target": target, "operators": operators, "by_type": by_type, "suspects": suspects}
    return {**covered, **packed}

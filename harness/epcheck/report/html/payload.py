"""The data that the page's scripts draw. scripts/data.js unpacks it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from epcheck.checks.registry import CHECKS
from epcheck.lines import DRY_MEANING, printable, target_label, target_tags
from epcheck.records.latency import read_latency
from epcheck.records.results import Result, Results
from epcheck.report import run_warnings
from epcheck.report.html import failures, notes
from epcheck.report.html.words import NO_TARGET, STATES, state_of
from epcheck.results import coverage, store
from epcheck.results.findings import Finding
from epcheck.results.runners import hardware_in_words

_EXACT_IN_JAVASCRIPT = 2**53


class _Pool(dict[Any, int]):
    """Gives each distinct value a number. Most texts and metrics of a run are repeats."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


class _Rows:
    def __init__(self, run: Results) -> None:
        self.texts = _Pool()
        self.metrics: list[tuple[str, Any]] = []
        self._metric_numbers: dict[tuple[str, str], int] = {}
        self._targets = {name: at for at, name in enumerate(notes.targets_in_order(run))}
        self._states = {state: at for at, state in enumerate(STATES)}
        self._run = run

    def row(self, result: Result) -> list[Any]:
        texts = self.texts
        row = [
            texts[result.case],
            self._targets[result.target or None],
            texts[result.check],
            self._states[state_of(result)],
            int(notes.is_dry(self._run, result)),
            texts[result.message],
            texts[" ".join(result.ops)],
            [
                self._metric(name, value)
                for name, value in (result.properties | result.metrics).items()
            ],
        ]
        rare = {"explanation": result.check != "parity" and notes.explanation(result)}
        if result.status == "fail" or result.baseline or result.fixed:
            names = ("kind", "blame", "baseline", "fixed", "repeat")
            rare |= {name: getattr(result, name) for name in names}
        if any(rare.values()):
            row.append({name: texts[value] for name, value in rare.items() if value})
        return row

    def _metric(self, name: str, value: Any) -> int:
        number = self._metric_numbers.setdefault((name, repr(value)), len(self.metrics))
        if number == len(self.metrics):
            rounded = type(value) is int and abs(value) > _EXACT_IN_JAVASCRIPT
            self.metrics.append((name, str(value) if rounded else value))
        return number


def as_json(run: Results, found: Sequence[Finding]) -> str:
    """Safe inside a script element: it is ASCII, and has no "<"."""
    rows = _Rows(run)
    data = {
        "results": [rows.row(result) for result in run.results],
        "texts": list(rows.texts),
        "metrics": rows.metrics,
        "states": [{"key": key, **state._asdict()} for key, state in STATES.items()],
        "checks": list(CHECKS),
        "targets": _targets(run),
        "findings": _findings(run, found),
        "coverageStates": coverage.STATES,
        "coverage": run_warnings.tolerating(lambda: map(_covered, run.coverage.items())),
        "latency": _latency(run),
        "duels": run_warnings.tolerating(lambda: notes.comparisons(run)),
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
    dry = {result.target for result in run.results if notes.is_dry(run, result)}
    return [
        {
            "name": name,
            "key": printable(name or NO_TARGET),
            "label": name or target_label(run, None),
            "tags": list(dict.fromkeys(["dry"] * (name in dry) + target_tags(run, name))),
            "info": run.targets.get(name or ""),
        }
        for name in notes.targets_in_order(run)
    ]


def _findings(run: Results, found: Sequence[Finding]) -> list[dict[str, Any]]:
    numbers = {id(result): at for at, result in enumerate(run.results) if result.status == "fail"}
    return [
        {
            "kind": failures.kind(finding),
            "subject": failures.subject(finding),
            "title": (finding.example.known and finding.example.baseline) or finding.title,
            "results": [numbers[id(result)] for result in finding.results],
        }
        for finding in found
    ]


def _latency(run: Results) -> list[dict[str, Any]]:
    """Only a real target's pass has a time worth drawing."""
    timed = []
    for at, result in enumerate(run.results):
        may_have = "median_seconds" in result.metrics or "timings" in result.metrics
        if not may_have or result.status != "pass" or notes.is_dry(run, result):
            continue
        if latency := read_latency(result.metrics):
            timings = [vars(timing) | {"series": None} for timing in latency.timings]
            hardware = latency.conditions and hardware_in_words(latency.conditions)
            timed.append(vars(latency) | {"result": at, "timings": timings, "hardware": hardware})
    return timed


def _covered(entry: tuple[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Most cells are untested, and those are only named."""
    target, each = entry
    operators = []
    for name, opsets in each["operators"].items():
        rows = []
        for opset, cells in opsets.items():
            by_state: dict[str, list[str]] = {}
            for dtype, state in cells.items():
                by_state.setdefault(state, []).append(dtype)
            rows.append([opset, {state: " ".join(types) for state, types in by_state.items()}])
        operators.append([name, rows])
    return {**each, "target": target, "operators": operators}

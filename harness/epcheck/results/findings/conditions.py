"""Finds the settings of an operator that set its failures apart from its right results.

A *setting* is a fact about a node, such as `ceil_mode=1`, `rank 3` or `type float16`. A *condition*
is a few settings that hold together.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from epcheck.records.results import Result
from epcheck.results.findings import causes, setting_statistics
from epcheck.results.findings.setting_statistics import Condition, Settings, SettingsIndex

CPU_TARGET = "cpu"
_TYPE_NAMES = {"float": "float32", "double": "float64"}


class PassingResults:
    """The generated suites' results, as evidence of the settings under which operators work."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = results
        self._right_by_key: dict[tuple[object, ...], SettingsIndex] = {}

    @functools.cached_property
    def operators(self) -> frozenset[str]:
        return frozenset(op for result in self._results for op in result.ops)

    def passes(self, target: str | None) -> list[Result]:
        return [r for r in self._results if r.target == target and r.status == "pass"]

    def condition(self, failures: Sequence[Result]) -> tuple[Condition, list[Result]] | None:
        """The condition that best explains one operator's failures, and those that meet it."""
        wrong = SettingsIndex(map(_suspect_nodes, failures))
        best = setting_statistics.best(wrong, SettingsIndex(self._right(failures)))
        return (best, [failures[index] for index in sorted(wrong.meeting(best))]) if best else None

    def meeting(self, failures: Sequence[Result], condition: Condition) -> list[Result]:
        """The failures of one operator that a condition found for another operator explains.

        Only one condition is tried, so it needs less proof than one that was searched for.
        """
        wrong = SettingsIndex(map(_suspect_nodes, failures))
        if not (met := wrong.meeting(condition)):
            return []
        fit = setting_statistics.fit(condition, wrong, SettingsIndex(self._right(failures)))
        if fit and (fit.chance <= setting_statistics.BY_CHANCE or not fit.passed):
            return [failures[index] for index in sorted(met)]
        return []

    def unseen(self, failure: Result) -> set[str]:
        """The settings of a failure's node that none of its operator's right results has."""
        key = causes.subject(failure), failure.target, _executed_by(failure), failure.kind
        if key not in self._right_by_key:
            self._right_by_key[key] = SettingsIndex(self._right([failure]))
        right, settings = self._right_by_key[key], frozenset.intersection(*_suspect_nodes(failure))
        return {
            word for word in settings - right.words if is_transferable((word,)) and right.count > 1
        }

    def _right(self, failures: Sequence[Result]) -> Iterator[list[Settings]]:
        """Yields the right cases to compare the failures with, each as its nodes' settings.

        A mismatch names its output, so each right output is a case. An error may come from any
        node, so whole cases are compared.
        """
        places = {(result.target, _executed_by(result)) for result in failures}
        for result in self._by_operator[causes.subject(failures[0])]:
            # In a split graph, it isn't known which provider ran which node.
            if (result.target, _executed_by(result)) in places and _place(result) != "split":
                outputs = _right_outputs(result)
                if failures[0].kind == "mismatch":
                    yield from ([settings] for settings in outputs)
                elif result.status != "fail":
                    yield outputs

    @functools.cached_property
    def _by_operator(self) -> dict[str, list[Result]]:
        """The single-operator parity results that may have a right output, by operator."""
        by_operator = defaultdict(list)
        for result in self._results:
            right = result.status in ("pass", "fallback") or result.kind == "mismatch"
            if right and result.check == "parity" and causes.is_about_one_operator(result):
                by_operator[causes.subject(result)].append(result)
        return by_operator


def in_words(condition: Condition) -> str:
    """A condition as in `with a=1 and no b`."""
    *others, last = sorted(condition, key=lambda word: (word.startswith("no "), "=" not in word))
    return f"with {', '.join(others)} and {last}" if others else f"with {last}"


def of_wrong_output(result: Result) -> str | None:
    """The settings of the node that a mismatch came from, as recorded."""
    if causes.is_traced_elsewhere(result):
        return None
    return (result.metrics.get("settings") or {}).get(result.metrics.get("output"))


def is_transferable(condition: Condition) -> bool:
    """True if a condition may mean the same to another operator, unlike a rank or a version."""
    return any("=" in word or word.endswith((" input", " inputs")) for word in condition)


def type_of(result: Result) -> str | None:
    """The element type of the operator that a case is about, or else of its first operator."""
    return _TYPE_NAMES.get(cell[2], cell[2]) if (cell := _cell(result)) else None


def _cell(result: Result) -> tuple[str, str, str, object] | None:
    """The name, version, element type and place of a case's subject, or of its first operator."""
    places = result.metrics.get("operators") or {}
    cells = [(*cell.split(" "), place) for cell, place in places.items() if cell.count(" ") == 2]
    return min(cells, key=lambda cell: cell[0] != causes.subject(result), default=None)


def _place(result: Result) -> object:
    return cell[3] if (cell := _cell(result)) else None


def _executed_by(result: Result) -> str:
    on_the_cpu = result.blame != "provider" and _place(result) == "cpu"
    if on_the_cpu or result.target == CPU_TARGET or result.blame == "runtime":
        return "cpu"
    return "provider"


def _settings_by_output(result: Result) -> dict[str, Settings]:
    """The settings of each output's node. Older results give only its type and version."""
    cell, recorded = _cell(result), result.metrics.get("settings")
    common = {f"operator version {cell[1]}", f"type {type_of(result)}"} if cell else set()
    if not recorded:
        return {str(result.metrics.get("output")): frozenset(common)}
    return {name: _settings(text) | common for name, text in recorded.items()}


@functools.lru_cache(1 << 12)
def _settings(text: str) -> Settings:
    """Parses a node's recorded settings, and adds the more general ones that they imply."""
    words = set(filter(None, text.split(", ")))
    for name, _, value in [word.partition("=") for word in words if "=" in word]:
        words |= {name, f"negative {name}"} if value.startswith("-") else {name}
        if "_" in value:  # SAME_UPPER and SAME_LOWER share their code
            words.add(f"{name}={value.partition('_')[0]}_*")
    for rank in re.findall(r"\brank (\d\d?)\b", text):
        words |= {f"rank {least} or more" for least in range(2, int(rank) + 1)}
    return frozenset(words)


def _suspect_nodes(failure: Result) -> list[Settings]:
    """The settings of the wrong output's node, or of every node if no output is named."""
    outputs, wrong = _settings_by_output(failure), str(failure.metrics.get("output"))
    return [outputs[wrong]] if wrong in outputs else list(outputs.values())


def _right_outputs(result: Result) -> list[Settings]:
    """The settings of a result's right outputs, which for a mismatch precede the wrong one.

    Outputs are compared in order.
    """
    outputs, wrong = _settings_by_output(result), result.metrics.get("output")
    if result.status != "fail":
        return list(outputs.values())
    return list(outputs.values())[: list(outputs).index(wrong)] if wrong in outputs else []

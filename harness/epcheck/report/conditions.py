"""Which settings of an operator set its failures apart from its right results."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from epcheck.records.results import Result
from epcheck.report import causes

Settings = frozenset[str]
Condition = tuple[str, ...]
"""A few settings that hold together."""

CPU_TARGET = "cpu"
_TYPE_NAMES = {"float": "float32", "double": "float64"}
_BY_CHANCE = 0.05
_MOST_SETTINGS, _FOLLOWED = 3, 6
_MORE_MUST_GAIN = 20
"""A further setting is told only if it makes chance this much less likely."""
_SOME_MUST_GAIN = 10
"""And likewise a condition that explains only some of the failures, since it parts them."""


class Evidence:
    """The results that a failure is held against."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = results

    @functools.cached_property
    def operators(self) -> frozenset[str]:
        return frozenset(op for result in self._results for op in result.ops)

    def passes(self, target: str | None) -> list[Result]:
        return [r for r in self._results if r.target == target and r.status == "pass"]

    def condition(self, failures: Sequence[Result]) -> tuple[Condition, list[Result]] | None:
        """The one that best explains some failures of one operator, and those that meet it."""
        wrong, right = [_suspects(result) for result in failures], list(self._right(failures))
        best = _best(wrong, right)
        return (best, [r for r in failures if _meets(_suspects(r), best)]) if best else None

    def meeting(self, failures: Sequence[Result], condition: Condition) -> list[Result]:
        """Those of one operator that another's condition explains. One guess needs less proof."""
        wrong, right = [_suspects(result) for result in failures], list(self._right(failures))
        fit = _Fit.of(condition, wrong, right)
        if not fit or (fit.chance > _BY_CHANCE and any(_meets(each, condition) for each in right)):
            return []
        return [result for result in failures if _meets(_suspects(result), condition)]

    def unseen(self, failure: Result) -> set[str]:
        """The settings of its node that none of its operator's right results has."""
        right = [node for each in self._right([failure]) for node in each]
        own = set(frozenset.intersection(*_suspects(failure))) if len(right) > 1 else set()
        return {word for word in own.difference(*right) if is_of_the_node((word,))}

    def _right(self, failures: Sequence[Result]) -> Iterator[list[Settings]]:
        """A mismatch names its output. An error may be of any node, so whole cases compare."""
        places = {(result.target, _runner(result)) for result in failures}
        for result in self._by_operator[causes.subject(failures[0])]:
            # Of a split case it isn't known who ran which node.
            if (result.target, _runner(result)) in places and _place(result) != "split":
                outputs = _right_outputs(result)
                if failures[0].kind == "mismatch":
                    yield from ([each] for each in outputs)
                elif result.status != "fail":
                    yield outputs

    @functools.cached_property
    def _by_operator(self) -> dict[str, list[Result]]:
        found = defaultdict(list)
        for result in self._results:
            right = result.status in ("pass", "fallback") or result.kind == "mismatch"
            if right and result.check == "parity" and causes.is_about_one_operator(result):
                found[causes.subject(result)].append(result)
        return defaultdict(list, found)


def in_words(condition: Condition) -> str:
    *others, last = sorted(condition, key=lambda word: (word.startswith("no "), "=" not in word))
    return f"with {', '.join(others)} and {last}" if others else f"with {last}"


def of_wrong_output(result: Result) -> str | None:
    """The settings of the node that a mismatch came from, as recorded."""
    recorded = result.metrics.get("settings")
    return recorded.get(str(result.metrics.get("output"))) if isinstance(recorded, dict) else None


def is_of_the_node(condition: Condition) -> bool:
    """It may mean the same to another operator, as a rank or a version doesn't."""
    return any("=" in word or word.endswith((" input", " inputs")) for word in condition)


def type_of(result: Result) -> str | None:
    """The element type of the operator that its case is about, else of its first."""
    return _TYPE_NAMES.get(cell[2], cell[2]) if (cell := _cell(result)) else None


def _cell(result: Result) -> tuple[str, str, str, object] | None:
    places = result.metrics.get("operators")
    listed = places.items() if isinstance(places, dict) else ()
    cells = [(*cell.split(" "), place) for cell, place in listed if cell.count(" ") == 2]
    return min(cells, key=lambda cell: cell[0] != causes.subject(result), default=None)


def _place(result: Result) -> object:
    return cell[3] if (cell := _cell(result)) else None


def _runner(result: Result) -> str:
    on_the_cpu = result.blame != "provider" and _place(result) == "cpu"
    if on_the_cpu or result.target == CPU_TARGET or result.blame == "runtime":
        return "cpu"
    return "provider"


def _outputs(result: Result) -> dict[str, Settings]:
    """Older results have no `settings`, and only their type and version can tell."""
    cell, recorded = _cell(result), result.metrics.get("settings")
    common = {f"operator version {cell[1]}", f"type {type_of(result)}"} if cell else set()
    if not (recorded and isinstance(recorded, dict)):
        return {str(result.metrics.get("output")): frozenset(common)}
    return {name: _settings(str(text)) | common for name, text in recorded.items()}


@functools.lru_cache(1 << 12)
def _settings(text: str) -> Settings:
    words = set(filter(None, text.split(", ")))
    for name, _, value in [word.partition("=") for word in words if "=" in word]:
        words |= {name, f"negative {name}"} if value.startswith("-") else {name}
        if "_" in value:  # SAME_UPPER and SAME_LOWER share their code
            words.add(f"{name}={value.partition('_')[0]}_*")
    for rank in re.findall(r"\brank (\d\d?)\b", text):
        words |= {f"rank {least} or more" for least in range(2, int(rank) + 1)}
    return frozenset(words)


def _suspects(failure: Result) -> list[Settings]:
    outputs, wrong = _outputs(failure), str(failure.metrics.get("output"))
    return [outputs[wrong]] if wrong in outputs else list(outputs.values())


def _right_outputs(result: Result) -> list[Settings]:
    """Outputs are compared in order, so those before the wrong one were right."""
    outputs, wrong = _outputs(result), result.metrics.get("output")
    if result.status != "fail":
        return list(outputs.values())
    return list(outputs.values())[: list(outputs).index(wrong)] if wrong in [*outputs] else []


def _can_be_absent(word: str) -> bool:
    return " " not in word.removeprefix("constant ") and "=" not in word


def _meets(nodes: Iterable[Settings], condition: Condition) -> bool:
    return any(all(_has(node, word) for word in condition) for node in nodes)


def _has(node: Settings, word: str) -> bool:
    return word[3:] not in node if word.startswith("no ") else word in node


def _best(wrong: Sequence[list[Settings]], right: Sequence[list[Settings]]) -> Condition | None:
    seen = {word for each in (*wrong, *right) for node in each for word in node}
    optional = set(filter(_can_be_absent, seen))
    words = {word for each in wrong for node in each for word in node}
    words = {word for word in words if _stands_for_several(word, seen)}
    words |= {f"no {word}" for word in optional}
    best, to_beat = None, 1.0
    leading: list[Condition] = [()]
    for size in range(1, _MOST_SETTINGS + 1):
        # The more that could be tried, the likelier one fits by chance.
        to_beat = min(to_beat, _BY_CHANCE / max(math.comb(len(words), size), 1))
        if 1 / math.comb(len(wrong) + len(right), len(wrong)) >= to_beat:
            break  # not even a perfect fit would do
        tried = {tuple(sorted({*each, word})) for each in leading for word in words - {*each}}
        fits = sorted(filter(None, (_Fit.of(each, wrong, right) for each in tried)))
        fit = next((each for each in fits if each.mostly_fails), None)
        if fit and fit.chance < to_beat:
            best, to_beat = fit.condition, fit.chance / _MORE_MUST_GAIN
        leading = [each.condition for each in (fits[:_FOLLOWED] if size > 1 else fits)]
    return best


def _stands_for_several(word: str, seen: set[str]) -> bool:
    return not word.endswith("*") or sum(each.startswith(word[:-1]) for each in seen - {word}) > 1


class _Fit(NamedTuple):
    chance: float
    """That so many of those who meet it would fail if it didn't matter: Fisher's exact test."""
    oddness: int
    """Of two that fit alike, a value is told rather than a bare name or an absence."""
    condition: Condition
    mostly_fails: bool

    @classmethod
    def of(
        cls, condition: Condition, wrong: Sequence[list[Settings]], right: Sequence[list[Settings]]
    ) -> "_Fit | None":
        if not (failed := sum(_meets(each, condition) for each in wrong)):
            return None
        passed = sum(_meets(each, condition) for each in right)
        met = failed + passed
        ways = sum(
            math.comb(len(wrong), count) * math.comb(len(right), met - count)
            for count in range(failed, min(met, len(wrong)) + 1)
        )
        chance = ways / math.comb(len(wrong) + len(right), met)
        chance *= _SOME_MUST_GAIN if failed < len(wrong) else 1
        oddness = sum(
            2 * word.startswith("no ") + ("=" not in word) - ("*" in word) for word in condition
        )
        return cls(chance, oddness, condition, failed >= 2 * passed)

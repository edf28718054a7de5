"""Finds the few words that wrong cases have and right ones lack, if chance can't explain it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Settings = frozenset[str]
"""Of one node."""
Condition = tuple[str, ...]
"""A few settings that hold together. "no bias" holds where "bias" doesn't."""

BY_CHANCE = 0.05
_MOST_SETTINGS, _FOLLOWED = 3, 6
_MORE_MUST_GAIN = 20
"""A further setting is told only if it makes chance this much less likely."""
_SOME_MUST_GAIN = 10
"""And likewise a condition that explains only some of the failures, since it parts them."""


class Cases:
    """Each is a list of nodes, and meets a condition if one of them does."""

    def __init__(self, cases: Iterable[Sequence[Settings]]) -> None:
        self.count = 0
        self._case_of: list[int] = []
        self._nodes_with: dict[str, set[int]] = defaultdict(set)
        for nodes in cases:
            for node in nodes:
                for word in node:
                    self._nodes_with[word].add(len(self._case_of))
                self._case_of.append(self.count)
            self.count += 1
        self.words = set(self._nodes_with)
        self._all = set(range(len(self._case_of)))

    def meeting(self, condition: Condition) -> set[int]:
        nodes = self._all
        for word in condition:
            having = self._nodes_with[word.removeprefix("no ")]
            nodes = nodes - having if word.startswith("no ") else nodes & having
        return {self._case_of[node] for node in nodes}


class Fit(NamedTuple):
    chance: float
    """That so many of those who meet it would fail if it didn't matter: Fisher's exact test."""
    oddness: int
    """Of two that fit alike, a value is told rather than a bare name or an absence."""
    condition: Condition
    failed: int
    passed: int


def fit(condition: Condition, wrong: Cases, right: Cases) -> Fit | None:
    """None if no failure meets it."""
    if not (failed := len(wrong.meeting(condition))):
        return None
    passed = len(right.meeting(condition))
    met = failed + passed
    ways = sum(
        math.comb(wrong.count, count) * math.comb(right.count, met - count)
        for count in range(failed, min(met, wrong.count) + 1)
    )
    chance = ways / math.comb(wrong.count + right.count, met)
    chance *= _SOME_MUST_GAIN if failed < wrong.count else 1
    oddness = sum(2 * w.startswith("no ") + ("=" not in w) - ("*" in w) for w in condition)
    return Fit(chance, oddness, condition, failed, passed)


def best(wrong: Cases, right: Cases) -> Condition | None:
    """It must fail two times in three."""
    seen = wrong.words | right.words
    words = {word for word in wrong.words if _stands_for_several(word, seen)}
    words |= {f"no {word}" for word in seen if _can_be_absent(word)}
    found, to_beat = None, 1.0
    leading: list[Condition] = [()]
    for size in range(1, _MOST_SETTINGS + 1):
        # The more that could be tried, the likelier one fits by chance.
        to_beat = min(to_beat, BY_CHANCE / max(math.comb(len(words), size), 1))
        if 1 / math.comb(wrong.count + right.count, wrong.count) >= to_beat:
            break  # not even a perfect fit would do
        tried = {tuple(sorted({*each, word})) for each in leading for word in words - {*each}}
        fits = sorted(filter(None, (fit(each, wrong, right) for each in tried)))
        first = next((each for each in fits if each.failed >= 2 * each.passed), None)
        if first and first.chance < to_beat:
            found, to_beat = first.condition, first.chance / _MORE_MUST_GAIN
        leading = [each.condition for each in (fits[:_FOLLOWED] if size > 1 else fits)]
    return found


def _can_be_absent(word: str) -> bool:
    return " " not in word.removeprefix("constant ") and "=" not in word


def _stands_for_several(word: str, seen: set[str]) -> bool:
    return not word.endswith("*") or sum(each.startswith(word[:-1]) for each in seen - {word}) > 1

"""Searches for the few settings that wrong cases have and right ones lack, beyond chance."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Settings = frozenset[str]
"""The facts about one node, such as `ceil_mode=1` or `rank 3`."""
Condition = tuple[str, ...]
"""A few settings that hold together. "no bias" holds where "bias" doesn't."""

BY_CHANCE = 0.05
_MAX_SETTINGS, _BEAM_WIDTH = 3, 6
_MORE_MUST_GAIN = 20
"""A further setting is added only if it makes chance this much less likely."""
_SOME_MUST_GAIN = 10
"""The same factor for a condition that explains only some failures, since it splits them up."""


class SettingsIndex:
    """Finds the cases that meet a condition. A case is a list of nodes, and one must meet it."""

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
        """The positions of the cases that meet the condition."""
        nodes = self._all
        for word in condition:
            having = self._nodes_with[word.removeprefix("no ")]
            nodes = nodes - having if word.startswith("no ") else nodes & having
        return {self._case_of[node] for node in nodes}


class Fit(NamedTuple):
    """How well a condition separates wrong cases from right ones. The best fit sorts first."""

    chance: float
    """The chance of so many failures under the condition if it didn't matter (Fisher's test)."""
    oddness: int
    """Breaks ties in favour of a value, over a bare name or an absence."""
    condition: Condition
    failed: int
    passed: int


def fit(condition: Condition, wrong: SettingsIndex, right: SettingsIndex) -> Fit | None:
    """Measures how well a condition fits. Returns None if no failure meets it."""
    if not (failed := len(wrong.meeting(condition))):
        return None
    passed = len(right.meeting(condition))
    met = failed + passed
    ways = sum(
        math.comb(wrong.count, count) * math.comb(right.count, met - count)
        for count in range(failed, min(met, wrong.count) + 1)
    )
    chance = ways / math.comb(wrong.count + right.count, met)
    if failed < wrong.count:
        chance *= _SOME_MUST_GAIN
    oddness = sum(map(_oddness, condition))
    return Fit(chance, oddness, condition, failed, passed)


def best(wrong: SettingsIndex, right: SettingsIndex) -> Condition | None:
    """The best condition from a beam search, if at least two in three cases that meet it fail."""
    all_words = wrong.words | right.words
    words = {word for word in wrong.words if _stands_for_several(word, all_words)}
    words |= {f"no {word}" for word in all_words if _can_be_absent(word)}
    winner, to_beat = None, 1.0
    leading: list[Condition] = [()]
    for size in range(1, _MAX_SETTINGS + 1):
        # Bonferroni's correction for the number of conditions of this size.
        to_beat = min(to_beat, BY_CHANCE / max(math.comb(len(words), size), 1))
        if 1 / math.comb(wrong.count + right.count, wrong.count) >= to_beat:
            break  # not even a perfect fit would do
        tried = {tuple(sorted({*start, word})) for start in leading for word in words - {*start}}
        fits = sorted(filter(None, (fit(condition, wrong, right) for condition in tried)))
        first = next((f for f in fits if f.failed >= 2 * f.passed), None)
        if first and first.chance < to_beat:
            winner, to_beat = first.condition, first.chance / _MORE_MUST_GAIN
        leading = [f.condition for f in (fits[:_BEAM_WIDTH] if size > 1 else fits)]
    return winner


def _oddness(word: str) -> int:
    oddness = 0 if "=" in word else 1
    if word.startswith("no "):
        oddness += 2
    return oddness - 1 if "*" in word else oddness


def _can_be_absent(word: str) -> bool:
    """True for the bare name of an attribute or an input, of which "no NAME" makes sense."""
    return " " not in word.removeprefix("constant ") and "=" not in word


def _stands_for_several(word: str, all_words: set[str]) -> bool:
    """False for a wildcard, such as `auto_pad=SAME_*`, that covers only one of the settings."""
    return (
        not word.endswith("*")
        or sum(other.startswith(word[:-1]) for other in all_words - {word}) > 1
    )

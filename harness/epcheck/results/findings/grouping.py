"""The rules that put generated cases' failures together. Each takes what those before it left."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from epcheck.baselines import error_texts
from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.results.findings import causes, conditions, similarity
from epcheck.results.findings.conditions import PassingResults
from epcheck.results.findings.setting_statistics import Condition

NOT_THE_PROVIDERS = ("runtime", "optimizer", "model")
_SEVERAL, _MANY, _NEARLY_ALL = 4, 8, 50
"""Operators that must fail alike to put it down to their inputs, their type, or the provider."""
_Key = TypeVar("_Key", bound=Hashable)


@dataclass
class Group:
    results: list[Result] = field(default_factory=list)
    what: str = ""
    """The cause, if it is more than the results' symptom or error."""
    when: str = ""
    where: str = ""


def by_cause(failures: Sequence[Result], evidence: PassingResults) -> list[Group]:
    groups, of_passes = [], []
    for side, own in _by(_side, failures).items():
        if own[0].known:
            groups.append(Group(own, own[0].baseline or "known"))
        elif side[1] == ("optimizer",):
            of_passes += own
        else:
            for group in _Side(own, evidence).groups():
                if all(result.blame == "optimizer" for result in group.results):
                    of_passes += group.results
                else:
                    groups.append(group)
    return groups + list(_by_pass(of_passes, evidence))


def _side(result: Result) -> tuple[object, ...]:
    """The faults of ONNX Runtime and its CPU kernels are the same under every provider."""
    whose: object = result.target
    reruns = result.metrics.get("reruns")
    if result.blame == "optimizer" and isinstance(reruns, dict) and reruns.get("cpu") == "gone":
        pass  # the pass may only have led the provider to a fault that it has anyway
    elif result.blame in NOT_THE_PROVIDERS:
        whose = (result.blame,)
    elif result.target == conditions.CPU_TARGET:
        whose = ("runtime",)
    signal = not result.known and str(result.metrics.get("signal"))
    return result.known and result.baseline, whose, result.kind, signal


def _by_pass(failures: Sequence[Result], evidence: PassingResults) -> Iterator[Group]:
    for (name, _), own in _by(lambda result: (_pass(result), result.kind), failures).items():
        if name:
            yield Group(own, where=f"the optimizer's {name}")
        else:
            yield from _Side(own, evidence).groups()


def _pass(result: Result) -> str:
    return " and ".join(result.metrics.get("rules") or [result.metrics.get("pass", "")])


class _Side:
    """The failures of one kind that are one party's fault."""

    def __init__(self, failures: Sequence[Result], evidence: PassingResults) -> None:
        self._left, self._evidence = list(failures), evidence
        self._kind = failures[0].kind
        self._groups: dict[Hashable, Group] = {}
        self._homes: dict[tuple[str, bool, str], Hashable] = {}
        """The group of an operator's failures of one sort, which may be another's."""

    def groups(self) -> Iterable[Group]:
        if self._kind == "error":
            self._by_text()
        else:
            self._nearly_everywhere()
            self._whatever_the_operator()
            self._by_type()
            self._by_condition()
            self._by_unseen_setting()
            self._by_occasion()
            self._by_operator()
        return self._groups.values()

    def _take(
        self, results: Iterable[Result], key: Hashable, what: str = "", when: str = ""
    ) -> None:
        taken = list(results)
        if taken:
            self._groups.setdefault(key, Group([], what, when)).results += taken
            self._left = _without(self._left, taken)

    def _by_text(self) -> None:
        operators = self._evidence.operators
        for gist, own in _by(lambda r: error_texts.gist(r, operators), self._left).items():
            empty = list(filter(causes.has_an_empty_tensor, own))
            # Some providers have one text for whatever goes wrong.
            if _count(empty) >= _SEVERAL and 2 * len(empty) > len(own):
                self._take(empty, (gist, causes.EMPTY), when=causes.EMPTY)
                own = [result for result in own if not causes.has_an_empty_tensor(result)]
            may_tell = _count(own) == 1 and not error_texts.is_refusal(own[0])
            found = may_tell and self._evidence.condition(own)
            told = found and len(found[1]) == len(own) and conditions.in_words(found[0])
            self._take(own, gist, when=told or "")

    def _nearly_everywhere(self) -> None:
        ordinary = filter(causes.is_ordinary, self._left)
        if _count(ordinary) >= _NEARLY_ALL and len(self._left) > len(self._passes()):
            self._take(self._left, "everything", when="in most cases, whatever the operator")

    def _whatever_the_operator(self) -> None:
        overridden = [r for r in self._left if causes.occasion(r) == causes.OVERRIDDEN]
        if self._kind == "mismatch" and _count(overridden) > 1:
            self._take(overridden, causes.OVERRIDDEN, "wrong", causes.OVERRIDDEN)
        shown = _by(causes.whatever_the_operator, self._left)
        if symptoms.CUT_TO_32_BITS in shown:
            shown[symptoms.CUT_TO_32_BITS] += shown.pop(causes.PAST_53_BITS, [])
        for cause, own in shown.items():
            if cause:
                seen = cause in map(causes.symptom, own)
                self._take(own, cause, cause if seen else causes.INFERRED.get(cause, cause))

    def _by_type(self) -> None:
        """Most cases of a type fail, and their operators are right in the others."""
        of_types = _by(conditions.type_of, self._left)
        for dtype, own in of_types.items():
            if not dtype or _count(own) < _MANY:
                continue
            passes = _by(lambda result: conditions.type_of(result) == dtype, self._passes())  # noqa: B023
            others = [r for key, each in of_types.items() if key != dtype for r in each]
            sound = set(map(causes.subject, passes[False]))
            sound -= {causes.subject(result) for result in others if not causes.occasion(result)}
            own = [result for result in own if causes.subject(result) in sound]
            if _count(own) >= _MANY and len(own) > len(passes[True]):
                self._take(own, dtype, when=f"in most {dtype} cases, whatever the operator")

    def _by_condition(self) -> None:
        """Other operators' failures join a condition that fits them too."""
        of_operators = _by(causes.subject, filter(causes.is_about_one_operator, self._left))
        found: list[tuple[Condition, list[Result]]] = []
        for own in of_operators.values():
            while not all(map(causes.occasion, own)) and (best := self._evidence.condition(own)):
                found.append(best)
                own = _without(own, best[1])
        names = {id(result): _names(condition) for condition, met in found for result in met}
        for condition, met in sorted(found, key=lambda each: (-len(each[0]), -len(each[1]))):
            kin = self._still_left(met)
            sorts = set(map(similarity.sort_of, met))
            if shared := conditions.is_of_the_node(condition):
                others = (
                    result
                    for result in _without(self._left, met)
                    if causes.is_about_one_operator(result) and similarity.sort_of(result) in sorts
                    if names.get(id(result), set()) <= _names(condition)
                )
                for own in _by(causes.subject, others).values():
                    kin += self._evidence.meeting(own, condition)
            key = condition, shared or causes.subject(met[0])
            self._take(kin, key, when=conditions.in_words(condition))

    def _by_unseen_setting(self) -> None:
        """Failures too few to show a condition alone may show one between their operators."""
        having: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in filter(causes.is_about_one_operator, filter(causes.is_ordinary, self._left)):
            for word in self._evidence.unseen(result):
                having[word, similarity.sort_of(result)].append(result)
        for key in sorted(having, key=lambda key: (-len(having[key]), "*" in key[0], key)):
            if _count(own := self._still_left(having[key])) > 1:
                self._take(own, key, when=conditions.in_words(key[:1]))

    def _by_occasion(self) -> None:
        """Special inputs are no cause for an operator that is as wrong on ordinary ones."""
        ordinary = [
            r for r in self._left if causes.is_ordinary(r) and not causes.has_an_empty_tensor(r)
        ]
        if (rounded := symptoms.THROUGH_FLOATS) in self._groups:
            suspects = {op for result in ordinary for op in result.ops}
            large = filter(causes.of_large_integers, self._left)
            self._take([r for r in large if causes.subject(r) not in suspects], rounded)
        of_subjects = _by(causes.subject, ordinary)
        special = [
            result
            for result in self._left
            if causes.occasion(result) or causes.has_an_empty_tensor(result)
            if not similarity.is_like_ordinary(result, of_subjects[causes.subject(result)])
        ]
        for key, own in _by(similarity.sort_of_occasion, special).items():
            if _count(own) >= _SEVERAL:
                self._take(own, key, when=key[0])
        for result in filter(causes.occasion, self._still_left(special)):
            inputs = "values" if causes.is_of_values(result) else causes.occasion(result)
            self._join_its_operator(result, inputs)
        self._left = _without(self._left, filter(causes.occasion, special))

    def _by_operator(self) -> None:
        for result in self._left:
            self._join_its_operator(result, "")

    def _join_its_operator(self, result: Result, inputs: str) -> None:
        own = causes.subject(result), causes.is_of_form(result), inputs
        if own not in self._homes:
            others = (
                home
                for key, home in self._homes.items()
                if key[1:] == own[1:]
                if any(similarity.explains(other, result) for other in self._groups[home].results)
            )
            self._homes[own] = next(others, own)
        self._groups.setdefault(self._homes[own], Group()).results.append(result)

    def _still_left(self, results: Iterable[Result]) -> list[Result]:
        left = set(map(id, self._left))
        return [result for result in results if id(result) in left]

    def _passes(self) -> list[Result]:
        targets = {result.target for result in self._left}
        return [result for target in targets for result in self._evidence.passes(target)]


def _names(condition: Condition) -> set[str]:
    return {word.partition("=")[0] for word in condition}


def _without(results: Iterable[Result], others: Iterable[Result]) -> list[Result]:
    gone = set(map(id, others))
    return [result for result in results if id(result) not in gone]


def _count(results: Iterable[Result]) -> int:
    return len(set(map(causes.subject, results)))


def _by(key: Callable[[Result], _Key], results: Iterable[Result]) -> dict[_Key, list[Result]]:
    found = defaultdict(list)
    for result in results:
        found[key(result)].append(result)
    return found

"""The rules that group the generated suites' failures by their likely cause.

Failures are first split by who is at fault and by their kind. The rules of `_Grouper` then run in
turn on each part, and each takes from what the rules before it left.
"""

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
"""How many operators must fail alike to be grouped by inputs, by type, or all together."""
_Key = TypeVar("_Key", bound=Hashable)


@dataclass
class Group:
    """Failures with one cause. The title is made as `where: what when`."""

    results: list[Result] = field(default_factory=list)
    what: str = ""
    """The cause, if it is more than the results' symptom or error."""
    when: str = ""
    where: str = ""


def by_cause(failures: Sequence[Result], evidence: PassingResults) -> list[Group]:
    """Groups the failures. Known ones go by their reason, and the optimizer's by their pass."""
    groups, of_optimizer = [], []
    for party, results in _group_by(_party_and_kind, failures).items():
        if results[0].known:
            groups.append(Group(results, results[0].baseline or "known"))
        elif _has_a_state_fault(results[0]):
            groups += _by_fault(results)
        elif party[1] == ("optimizer",):
            of_optimizer += results
        else:
            for group in _Grouper(results, evidence).groups():
                if all(result.blame == "optimizer" for result in group.results):
                    of_optimizer += group.results
                else:
                    groups.append(group)
    return groups + list(_by_pass(of_optimizer, evidence))


def _party_and_kind(result: Result) -> tuple[object, ...]:
    """The key that failures must share to be grouped: reason, party at fault, kind and signal.

    The faults of ONNX Runtime and its CPU kernels are the same under every provider.
    """
    party: object = result.target
    reruns = result.metrics.get("reruns") or {}
    if result.blame == "optimizer" and reruns.get("cpu") == "gone":
        pass  # the pass may only have led the provider to a fault that it has anyway
    elif result.blame in NOT_THE_PROVIDERS:
        party = (result.blame,)
    elif result.target == conditions.CPU_TARGET:
        party = ("runtime",)
    if result.known:
        return result.baseline, party, result.kind, result.state
    signal = result.metrics.get("signal")
    return None, party, result.kind, result.state, signal, _has_a_state_fault(result)


def _has_a_state_fault(result: Result) -> bool:
    return result.check == "state" and "faults" in result.metrics


def _by_fault(failures: Sequence[Result]) -> Iterator[Group]:
    """Groups the check `state`'s failures by what broke, and by operator unless several have it."""
    for title, results in _group_by(causes.symptom, failures).items():
        what = "" if results[0].kind in ("error", "crash", "timeout") else title
        when = "" if what else f"in the test of whether {title}"
        if _subject_count(results) >= _SEVERAL:
            yield Group(results, what, when)
        else:
            yield from (
                Group(each, what, when) for each in _group_by(causes.subject, results).values()
            )


def _by_pass(failures: Sequence[Result], evidence: PassingResults) -> Iterator[Group]:
    for (name, *_), results in _group_by(
        lambda result: (_pass_name(result), result.kind, result.ort_fault), failures
    ).items():
        if name:
            yield Group(results, where=f"the optimizer's {name}")
        else:
            yield from _Grouper(results, evidence).groups()


def _pass_name(result: Result) -> str:
    return " and ".join(result.metrics.get("rules") or [result.metrics.get("pass") or ""])


class _Grouper:
    """Groups the failures of one kind that are one party's fault."""

    def __init__(self, failures: Sequence[Result], evidence: PassingResults) -> None:
        self._left = list(failures)
        """The failures that are in no group yet."""
        self._evidence = evidence
        self._kind = failures[0].kind
        self._groups: dict[Hashable, Group] = {}
        self._group_keys: dict[tuple[str, bool, str], Hashable] = {}
        """The group that an operator's failures of one class join. It may be another operator's."""

    def groups(self) -> Iterable[Group]:
        if self._kind == "error":
            self._by_text()
        else:
            unshrunk = list(filter(causes.is_a_whole_random_graph, self._left))
            self._left = _without(self._left, unshrunk)
            self._nearly_everywhere()
            self._by_symptom_alone()
            self._by_type()
            self._by_condition()
            self._by_unseen_setting()
            self._by_special_inputs()
            self._by_operator()
            self._by_contained_cause(unshrunk)
        return self._groups.values()

    def _take(
        self, results: Iterable[Result], key: Hashable, what: str = "", when: str = ""
    ) -> None:
        """Moves results from the ungrouped ones to the group `key`."""
        taken = list(results)
        if taken:
            self._groups.setdefault(key, Group([], what, when)).results += taken
            self._left = _without(self._left, taken)

    def _by_text(self) -> None:
        """Groups errors by their text, and names a condition that explains all of a group."""
        operators = self._evidence.operators
        by_text = _group_by(lambda result: error_texts.grouping_key(result, operators), self._left)
        for text, results in by_text.items():
            empty = list(filter(causes.has_an_empty_tensor, results))
            # Some providers have one text for whatever goes wrong.
            if _subject_count(empty) >= _SEVERAL and 2 * len(empty) > len(results):
                self._take(empty, (text, causes.EMPTY), when=causes.EMPTY)
                results = _without(results, empty)
            when = ""
            if _subject_count(results) == 1 and not error_texts.is_refusal(results[0]):
                best = self._evidence.condition(results)
                if best and len(best[1]) == len(results):
                    when = conditions.in_words(best[0])
            self._take(results, text, when=when)

    def _nearly_everywhere(self) -> None:
        """Makes one group of everything, if most cases fail and across many operators."""
        ordinary = filter(causes.is_ordinary, self._left)
        if _subject_count(ordinary) >= _NEARLY_ALL and len(self._left) > len(self._passes()):
            self._take(self._left, "everything", when="in most cases, whatever the operator")

    def _by_symptom_alone(self) -> None:
        """Groups the mismatches whose symptom names a cause, whatever their operator."""
        overridden = [r for r in self._left if causes.special_inputs(r) == causes.OVERRIDDEN]
        if self._kind == "mismatch" and _subject_count(overridden) > 1:
            self._take(overridden, causes.OVERRIDDEN, "wrong", causes.OVERRIDDEN)
        by_symptom = _group_by(causes.operator_independent_cause, self._left)
        if symptoms.CUT_TO_32_BITS in by_symptom:
            by_symptom[symptoms.CUT_TO_32_BITS] += by_symptom.pop(causes.PAST_53_BITS, [])
        for cause, results in by_symptom.items():
            if cause:
                observed = cause in map(causes.symptom, results)
                self._take(results, cause, cause if observed else causes.INFERRED.get(cause, cause))

    def _by_type(self) -> None:
        """Groups a type's failures, if most of its cases fail on operators that work otherwise."""
        by_type = _group_by(conditions.type_of, self._left)
        for dtype, results in by_type.items():
            if not dtype or _subject_count(results) < _MANY:
                continue
            passes = self._passes()
            passes_of_type = [result for result in passes if conditions.type_of(result) == dtype]
            working = set(map(causes.subject, _without(passes, passes_of_type)))
            for other_type, others in by_type.items():
                if other_type != dtype:
                    working -= {causes.subject(r) for r in others if not causes.special_inputs(r)}
            results = [result for result in results if causes.subject(result) in working]
            if _subject_count(results) >= _MANY and len(results) > len(passes_of_type):
                self._take(results, dtype, when=f"in most {dtype} cases, whatever the operator")

    def _by_condition(self) -> None:
        """Groups an operator's failures by the settings that explain them.

        Other operators' failures join a condition that fits them too.
        """
        single = filter(causes.is_about_one_operator, self._left)
        explained: list[tuple[Condition, list[Result]]] = []
        for results in _group_by(causes.subject, single).values():
            while not all(map(causes.special_inputs, results)):
                if not (best := self._evidence.condition(results)):
                    break
                explained.append(best)
                results = _without(results, best[1])
        needs = {id(r): _setting_names(condition) for condition, met in explained for r in met}
        for condition, met in sorted(explained, key=lambda pair: (-len(pair[0]), -len(pair[1]))):
            members = self._still_left(met)
            key: Hashable = condition, causes.subject(met[0])
            if conditions.is_transferable(condition):
                key = condition, True
                classes = set(map(similarity.failure_class, met))
                candidates = [
                    result
                    for result in filter(causes.is_about_one_operator, _without(self._left, met))
                    if similarity.failure_class(result) in classes
                    and needs.get(id(result), set()) <= _setting_names(condition)
                ]
                for results in _group_by(causes.subject, candidates).values():
                    members += self._evidence.meeting(results, condition)
            self._take(members, key, when=conditions.in_words(condition))

    def _by_unseen_setting(self) -> None:
        """Groups several operators' failures that share a setting under which none has passed.

        Failures too few to show a condition for one operator may show one together.
        """
        having: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in filter(causes.is_about_one_operator, filter(causes.is_ordinary, self._left)):
            for word in self._evidence.unseen(result):
                having[word, similarity.failure_class(result)].append(result)
        for key in sorted(having, key=lambda key: (-len(having[key]), "*" in key[0], key)):
            if _subject_count(results := self._still_left(having[key])) > 1:
                self._take(results, key, when=conditions.in_words(key[:1]))

    def _by_special_inputs(self) -> None:
        """Groups failures by their special inputs, unless the operator is as wrong on others."""
        ordinary = [
            r for r in self._left if causes.is_ordinary(r) and not causes.has_an_empty_tensor(r)
        ]
        if (rounded := symptoms.THROUGH_FLOATS) in self._groups:
            suspects = {op for result in ordinary for op in result.ops}
            large = filter(causes.large_integer_cause, self._left)
            self._take([r for r in large if causes.subject(r) not in suspects], rounded)
        of_subjects = _group_by(causes.subject, ordinary)
        special = [
            result
            for result in self._left
            if (causes.special_inputs(result) or causes.has_an_empty_tensor(result))
            and not similarity.is_like_ordinary(result, of_subjects[causes.subject(result)])
        ]
        for key, results in _group_by(similarity.special_input_key, special).items():
            if _subject_count(results) >= _SEVERAL:
                self._take(results, key, when=key[0])
        for result in filter(causes.special_inputs, self._still_left(special)):
            inputs = (
                "values" if causes.has_special_values(result) else causes.special_inputs(result)
            )
            self._join_its_operator(result, inputs)
        self._left = _without(self._left, filter(causes.special_inputs, special))

    def _by_operator(self) -> None:
        """Groups whatever is left by operator or pattern."""
        traced = list(filter(causes.is_traced_elsewhere, self._left))
        for result in _without(self._left, traced):
            self._join_its_operator(result, "")
        for subject, results in _group_by(causes.subject, traced).items():
            self._join_largest_group(subject, results)

    def _join_largest_group(self, subject: str, results: list[Result]) -> None:
        """Adds the graphs that were traced to an operator to the most of its own failures."""

        def own_failures(group: Group) -> int:
            return sum(causes.subject(result) == subject for result in group.results)

        largest = max(self._groups.values(), key=own_failures, default=None)
        if largest is None or not own_failures(largest):
            largest = self._groups.setdefault((subject, "traced"), Group())
        largest.results += results

    def _by_contained_cause(self, graphs: Iterable[Result]) -> None:
        """Adds each random graph that wasn't shrunk to a group whose smallest graph it contains."""
        largest_first = sorted(self._groups.values(), key=lambda group: -len(group.results))
        for graph in graphs:
            for group in largest_first:
                shrunk = (result for result in group.results if "smallest" in result.metrics)
                if any(causes.needed_operators(result) <= set(graph.ops) for result in shrunk):
                    group.results.append(graph)
                    break
            else:
                self._take([graph], "unshrunk", when="in random graphs that were not shrunk")

    def _join_its_operator(self, result: Result, inputs: str) -> None:
        """Adds a failure to its operator's group, or to another operator's with the same cause."""
        key = causes.subject(result), causes.has_wrong_form(result), inputs
        if key not in self._group_keys:
            chosen: Hashable = key
            for other, group_key in self._group_keys.items():
                members = self._groups[group_key].results
                is_alike = other[1:] == key[1:]
                if is_alike and any(similarity.share_a_cause(m, result) for m in members):
                    chosen = group_key
                    break
            self._group_keys[key] = chosen
        self._groups.setdefault(self._group_keys[key], Group()).results.append(result)

    def _still_left(self, results: Iterable[Result]) -> list[Result]:
        left = set(map(id, self._left))
        return [result for result in results if id(result) in left]

    def _passes(self) -> list[Result]:
        """The passes on the targets of the ungrouped failures."""
        targets = {result.target for result in self._left}
        return [result for target in targets for result in self._evidence.passes(target)]


def _setting_names(condition: Condition) -> set[str]:
    return {word.partition("=")[0] for word in condition}


def _without(results: Iterable[Result], others: Iterable[Result]) -> list[Result]:
    gone = set(map(id, others))
    return [result for result in results if id(result) not in gone]


def _subject_count(results: Iterable[Result]) -> int:
    return len(set(map(causes.subject, results)))


def _group_by(key: Callable[[Result], _Key], results: Iterable[Result]) -> dict[_Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups

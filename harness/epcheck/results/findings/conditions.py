"""Which settings of an operator set its failures apart from its right results."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from epcheck.records.results import Result
from epcheck.results.findings import causes, setting_statistics
from epcheck.results.findings.setting_statistics import Cases, Condition, Settings

CPU_TARGET = "cpu"
_TYPE_NAMES = {"float": "float32", "double": "float64"}


class PassingResults:
    """The results that a failure is held against."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = results
        self._seen_right: dict[tuple[object, ...], Cases] = {}

    @functools.cached_property
    def operators(self) -> frozenset[str]:
        return frozenset(op for result in self._results for op in result.ops)

    def passes(self, target: str | None) -> list[Result]:
        return [r for r in self._results if r.target == target and r.status == "pass"]

    def condition(self, failures: Sequence[Result]) -> tuple[Condition, list[Result]] | None:
        """The one that best explains some failures of one operator, and those that meet it."""
        wrong = Cases(map(_suspects, failures))
        best = setting_statistics.best(wrong, Cases(self._right(failures)))
        return (best, [failures[at] for at in sorted(wrong.meeting(best))]) if best else None

    def meeting(self, failures: Sequence[Result], condition: Condition) -> list[Result]:
        """Those of one operator that another's condition explains. One guess needs less proof."""
        wrong = Cases(map(_suspects, failures))
        if not (met := wrong.meeting(condition)):
            return []
        fit = setting_statistics.fit(condition, wrong, Cases(self._right(failures)))
        likely = fit and (fit.chance <= setting_statistics.BY_CHANCE or not fit.passed)
        return [failures[at] for at in sorted(met) if likely]

    def unseen(self, failure: Result) -> set[str]:
        """The settings of its node that none of its operator's right results has."""
        key = causes.subject(failure), failure.target, _runner(failure), failure.kind
        if key not in self._seen_right:
            self._seen_right[key] = Cases(self._right([failure]))
        right, own = self._seen_right[key], frozenset.intersection(*_suspects(failure))
        return {word for word in own - right.words if is_of_the_node((word,)) and right.count > 1}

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
        return found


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

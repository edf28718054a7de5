"""Finds the failures that only repeat, under another check, a failure of the same case and target.

Several checks load and run a model, so a wrong answer or a failed session fails each of them.
"""

from collections import defaultdict
from collections.abc import Iterable

from epcheck.baselines import error_texts
from epcheck.records.results import Result


def by_defect(results: Iterable[Result]) -> list[list[Result]]:
    """Groups the failures that are one defect. The one that says most about it comes first."""
    alike: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        if result.status == "fail":
            reason = result.baseline if result.known else None
            key = result.case, result.target, result.state, reason, result.kind
            alike[*key, _symptom(result)].append(result)
    return [sorted(failures, key=_least_telling) for failures in alike.values()]


def _symptom(result: Result) -> object:
    """What went wrong, without the words that the check added."""
    metrics = result.metrics
    if result.kind == "mismatch" and "wrong_outputs" in metrics:
        return repr([metrics.get(name) for name in ("output", "step", "symptom")])
    return error_texts.cause_of(result) or result.check


def _least_telling(result: Result) -> tuple[bool, bool, str]:
    """A sort key. `parity` comes first, since only it traces a failure to a node."""
    return result.blame in (None, "unknown"), result.check != "parity", result.check

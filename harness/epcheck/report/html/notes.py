"""What the terminal's views have to say, for the page to say it in the same words."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from textwrap import dedent
from typing import TypeVar

from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.report import latency_view, status, terminal
from epcheck.report.lines import Line
from epcheck.report.runners import base_name

_Item = TypeVar("_Item")


def targets_in_order(run: Results) -> list[str | None]:
    """As they were probed, then any that only results name, then "no provider"."""
    named = dict.fromkeys(result.target or None for result in run.results)
    return [*(run.targets | dict.fromkeys(filter(None, named))), *[None] * (None in named)]


def is_dry(run: Results, result: Result) -> bool:
    """A file with only the contract's fields tells it by the target's name alone."""
    info = run.targets.get(result.target or "")
    return result.dry or (info.dry if info else base_name(result.target or "").endswith(DRY_SUFFIX))


def warnings(run: Results) -> list[str]:
    of_targets = (warning for info in run.targets.values() for warning in info.warnings)
    said = tolerating(lambda: terminal.warnings_of(run))
    said = said or tolerating(lambda: status.cautions(run))
    return list(dict.fromkeys(map(str, (*said, *of_targets))))


def explanation(result: Result) -> str:
    """Causes, advice and the like, as -v prints them."""
    lines = tolerating(lambda: terminal.details_of(result, verbose=True))
    return dedent("\n".join(map(_text, lines)))


def duels(run: Results) -> Iterator[tuple[str, str]]:
    """A case, and a sentence on which of two targets is faster at it."""
    by_case = defaultdict(list)
    for duel in latency_view.duels(latency_view.measured_in(run.results)):
        by_case[duel.first.case].append(duel)
    for case, fought in by_case.items():
        yield from ((case, _text(line)) for line in latency_view.outcomes(fought))


def _text(line: Line) -> str:
    return "".join(str(text) for text, _ in line)


def tolerating(view: Callable[[], Iterable[_Item]]) -> list[_Item]:
    """A vendor's test may have put anything under a metric's name. The metric is still listed."""
    try:
        return list(view())
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return []

"""What the terminal's views have to say, for the page to say it in the same words."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import dedent

from epcheck.checks.latency import view as latency_view
from epcheck.lines import Line
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.report.result_view import details_of
from epcheck.report.run_warnings import tolerating
from epcheck.results.runners import base_name


def targets_in_order(run: Results) -> list[str | None]:
    """As they were probed, then any that only results name, then "no provider"."""
    named = dict.fromkeys(result.target or None for result in run.results)
    return [*(run.targets | dict.fromkeys(filter(None, named))), *[None] * (None in named)]


def is_dry(run: Results, result: Result) -> bool:
    """A file with only the contract's fields tells it by the target's name alone."""
    info = run.targets.get(result.target or "")
    return result.dry or (info.dry if info else base_name(result.target or "").endswith(DRY_SUFFIX))


def explanation(result: Result) -> str:
    """Causes, advice and the like, as -v prints them."""
    lines = tolerating(lambda: details_of(result, verbose=True))
    return dedent("\n".join(map(_text, lines)))


def comparisons(run: Results) -> Iterator[tuple[str, str]]:
    """A case, and a sentence on which of two targets is faster at it."""
    by_case = defaultdict(list)
    for comparison in latency_view.comparisons(latency_view.measured_in(run.results)):
        by_case[comparison.first.case].append(comparison)
    for case, fought in by_case.items():
        yield from ((case, _text(line)) for line in latency_view.outcomes(fought))


def _text(line: Line) -> str:
    return "".join(str(text) for text, _ in line)

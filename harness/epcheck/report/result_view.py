"""What the terminal and the page say of one result, or of a group of like ones."""

from collections.abc import Callable, Iterable, Sequence

from epcheck.records.results import Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.report import builds_view, copies_view
from epcheck.report.lines import Line

_DETAILS: dict[str, Callable[[Result, bool], Iterable[Line]]] = {
    "memcpy": copies_view.details,
    "rebuilds": builds_view.details,
    "custom": builds_view.advice_of,
}
"""By check: what there is to say beyond a result's message, given the result and `verbose`."""


def details_of(result: Result, verbose: bool) -> list[Line]:
    view = _DETAILS.get(result.check)
    logged = result.metrics.get("logged")
    said = logged if isinstance(logged, list) else ()
    lines: list[Line] = [[(f"logged: {text}", "")] for text in said]
    lines += view(result, verbose) if view else ()
    return [[("  ", ""), *line] for line in lines]


def which(group: Sequence[Result]) -> str:
    cases = list(dict.fromkeys(result.case for result in group))
    checks = ", ".join(dict.fromkeys(result.check for result in group))
    targets = dict.fromkeys(_marked(r.target, r.dry) for r in group if r.target)
    named = ", ".join(cases) if len(cases) <= 2 else f"{len(cases)} cases"
    return f"{checks} of {named}" + (f" on {', '.join(targets)}" if targets else "")


def _marked(target: str, dry: bool) -> str:
    return f"{target} [dry]" if dry and not target.endswith(DRY_SUFFIX) else target

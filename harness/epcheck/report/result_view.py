"""What the terminal and the page say of one result, or of a group of like ones."""

from collections.abc import Sequence

from epcheck.checks.registry import CHECKS
from epcheck.lines import Line
from epcheck.records.results import Result
from epcheck.records.targets import DRY_SUFFIX


def details_of(result: Result, verbose: bool) -> list[Line]:
    logged = result.metrics.get("logged")
    said = logged if isinstance(logged, list) else ()
    lines: list[Line] = [[(f"logged: {text}", "")] for text in said]
    # A user's test with no check of its own may have called any of them.
    for check in CHECKS.values():
        if result.check in (check.name, "custom"):
            lines += check.details(result, verbose)
    return [[("  ", ""), *line] for line in lines]


def which(group: Sequence[Result]) -> str:
    cases = list(dict.fromkeys(result.case for result in group))
    checks = ", ".join(dict.fromkeys(result.check for result in group))
    targets = dict.fromkeys(_marked(r.target, r.dry) for r in group if r.target)
    named = ", ".join(cases) if len(cases) <= 2 else f"{len(cases)} cases"
    return f"{checks} of {named}" + (f" on {', '.join(targets)}" if targets else "")


def _marked(target: str, dry: bool) -> str:
    return f"{target} [dry]" if dry and not target.endswith(DRY_SUFFIX) else target

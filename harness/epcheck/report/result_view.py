"""Words one result's details, and names a group of results, for the terminal and the page."""

from collections.abc import Sequence

from epcheck.checks.registry import CHECKS
from epcheck.lines import Line, wrapped
from epcheck.records.results import Result
from epcheck.records.targets import DRY_SUFFIX

_LABELS_OF_PROSE = ("note: ", "tried: ", "CUDA graph: ")
"""The other lines of details are tables, or are meant to be pasted."""


def details_of(result: Result, verbose: bool) -> list[Line]:
    """What the provider logged for a result, and what its check's view shows, indented."""
    lines: list[Line] = [[(f"logged: {text}", "")] for text in result.metrics.get("logged") or ()]
    # A user's test with no check of its own may have called any of them.
    for check in CHECKS.values():
        if result.check in (check.name, "custom"):
            lines += check.details(result, verbose)
    return [[("  ", ""), *line] for line in lines]


def shared_details(
    results: Sequence[Result], verbose: bool
) -> list[tuple[list[Result], list[Line]]]:
    """The results' details, each once, with the results of one case and check that share them.

    If a result's details go on after another's end, only the rest stands under its own name.
    """
    sections: dict[tuple[str, str], list[tuple[list[Result], list[Line]]]] = {
        (result.case, result.check): [] for result in results
    }
    detailed = [(result, details_of(result, verbose)) for result in results]
    for result, lines in sorted(detailed, key=lambda pair: len(pair[1])):
        for group, shown in sections[result.case, result.check]:
            if lines[: len(shown)] == shown:
                group.append(result)
                del lines[: len(shown)]
        if lines:
            sections[result.case, result.check].append(([result], lines))
    return [
        (group, [piece for line in lines for piece in _wrapped_if_prose(line)])
        for of_check in sections.values()
        for group, lines in of_check
    ]


def _wrapped_if_prose(line: Line) -> list[Line]:
    text = "".join(text for text, _ in line)
    return wrapped(line) if text.lstrip().startswith(_LABELS_OF_PROSE) else [line]


def name_results(group: Sequence[Result]) -> str:
    """Names a group of results, as in `parity of 3 cases on cpu, cuda`."""
    cases = list(dict.fromkeys(result.case for result in group))
    checks = ", ".join(dict.fromkeys(result.check for result in group))
    targets = dict.fromkeys(_with_dry_tag(r.target, r.dry) for r in group if r.target)
    named = ", ".join(cases) if len(cases) <= 2 else f"{len(cases)} cases"
    return f"{checks} of {named}" + (f" on {', '.join(targets)}" if targets else "")


def _with_dry_tag(target: str, dry: bool) -> str:
    return f"{target} [dry]" if dry and not target.endswith(DRY_SUFFIX) else target

"""Findings that are too many to read in full: a line each, by what they have in common."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from epcheck.baselines import error_texts
from epcheck.lines import Line
from epcheck.records.results import Result
from epcheck.results.findings import Finding, causes
from epcheck.results.findings.grouping import NOT_THE_PROVIDERS

_WIDTH, _UNBROKEN = 116, "\N{NO-BREAK SPACE}"
_MOST_TOLD, _MOST_NAMED = 8, 2
_OF_A_KIND = {"crash": "crashes", "timeout": "hangs", "error": "other errors"}


def folded(found: Sequence[Finding]) -> Iterator[Line]:
    themes: dict[str, list[Finding]] = defaultdict(list)
    for finding in found:
        themes[_theme(finding.example)].append(finding)
    for theme, group in themes.items():
        count = f"{len(group)} more finding{'s' * (len(group) > 1)}"
        yield [("FAIL ", "red"), (f"{theme}: {count}", "bold")]
        told = 0 if group[0].example.blame in NOT_THE_PROVIDERS else _MOST_TOLD
        for finding in group[:told]:
            text = f"{_counted(finding.about(_MOST_NAMED), len(finding.results))}: {finding.title}"
            yield [(f"  {text if len(text) <= _WIDTH else text[: _WIDTH - 3] + '...'}", "")]
        yield from _named(group[told:], "also " * bool(told))


def _named(found: Sequence[Finding], lead: str) -> Iterator[Line]:
    cases: Counter[str] = Counter()
    for finding in found:
        cases[finding.about(1)] += len(finding.results)
    text = ", ".join(_counted(*each).replace(" ", _UNBROKEN) for each in cases.items())
    lines = textwrap.wrap(
        text and lead + text, _WIDTH, break_long_words=False, break_on_hyphens=False
    )
    return ([(f"  {line.replace(_UNBROKEN, ' ')}", "")] for line in lines)


def _counted(name: str, cases: int) -> str:
    return f"{name} ({cases})" if cases > 1 else name


def _theme(result: Result) -> str:
    if result.blame in NOT_THE_PROVIDERS:
        return f"faults of the {result.blame}"
    what = _OF_A_KIND.get(result.kind or "", "broken expectations")
    if error_texts.is_refusal(result):
        what = "nodes taken and then refused"
    elif result.kind == "mismatch":
        what = "wrong shapes" if causes.is_of_form(result) else "wrong values"
    return f"{what} on {result.target}"

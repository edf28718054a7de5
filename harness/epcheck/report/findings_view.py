"""Findings that are too many to read one by one, by what they have in common."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from epcheck.records import symptoms
from epcheck.records.results import Result
from epcheck.report import causes
from epcheck.report.findings import NOT_THE_PROVIDERS, Finding
from epcheck.report.lines import Line

_WIDTH, _UNBROKEN = 116, "\N{NO-BREAK SPACE}"
_OF_A_KIND = {"crash": "crashes", "timeout": "hangs", "error": "other errors"}


def folded(found: Sequence[Finding]) -> Iterator[Line]:
    themes: dict[str, list[Finding]] = defaultdict(list)
    for finding in found:
        themes[_theme(finding.example)].append(finding)
    for theme, group in themes.items():
        cases: Counter[str] = Counter()
        for finding in group:
            cases[_label(finding)] += len(finding.results)
        count = f"{len(group)} more finding{'s' * (len(group) > 1)}"
        yield [("FAIL ", "red"), (f"{theme}: {count}", "bold")]
        names = (f"{name} ({n})" if n > 1 else name for name, n in cases.most_common())
        text = ", ".join(name.replace(" ", _UNBROKEN) for name in names)
        for line in textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False):
            yield [(f"  {line.replace(_UNBROKEN, ' ')}", "")]


def _label(finding: Finding) -> str:
    first, *others = finding.subjects
    who = f"{first} and {len(others)} more" if others[1:] else " and ".join([first, *others])
    told = others and finding.example.kind == "mismatch" and finding.title != symptoms.VALUES
    return f"{who}: {finding.title}" if told else who


def _theme(result: Result) -> str:
    if result.blame in NOT_THE_PROVIDERS:
        return f"faults of the {result.blame}"
    what = _OF_A_KIND.get(result.kind or "", "broken expectations")
    if causes.is_refusal(result):
        what = "nodes taken and then refused"
    elif result.kind == "mismatch":
        of_form = result.metrics.get("symptom") == symptoms.FORM
        what = "wrong shapes" if of_form else "wrong values"
    return f"{what} on {result.target}"

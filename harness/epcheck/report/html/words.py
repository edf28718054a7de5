"""The page's names for things. A state has a symbol and a word, so colour is never needed."""

from typing import NamedTuple

from epcheck.lines import target_label, target_tags
from epcheck.records.results import Result, Results
from epcheck.report.html.markup import Markup, link, tag

NO_TARGET = "-"
"""In a link. No target can have this name."""


class DisplayState(NamedTuple):
    symbol: str
    word: str
    meaning: str


STATES = {
    "fail": DisplayState("✕", "fail", "It failed, and no baseline expects that"),
    "known": DisplayState("◆", "known", "It failed, as a baseline or an xfail mark expects"),
    "inconclusive": DisplayState(
        "?", "inconclusive", "No right answer or evidence was established"
    ),
    "fallback": DisplayState("↓", "fallback", "Right, but the provider took no node"),
    "unsupported": DisplayState("⊘", "unsupported", "Cleanly refused: no kernel, opset too new"),
    "pass": DisplayState("✓", "pass", "The provider ran it, and it passed the check"),
    "not_run": DisplayState("·", "not run", "Its message says why"),
}
"""The gravest first."""


def state_of(result: Result) -> str:
    return "known" if result.known and result.status == "fail" else result.status


def symbol(text: str) -> Markup:
    return tag("span.symbol", text, **{"aria-hidden": "true"})


def result_link(case: str, target: str | None, check: str, text: str) -> Markup:
    return link("summary", text, case=case, on=target or NO_TARGET, under=check)


def target_name(run: Results, target: str | None, dry: bool = False) -> Markup:
    labels = dict.fromkeys(["dry"] * dry + target_tags(run, target))
    name = tag("span.name", target or target_label(run, None))
    return tag("span.target", name, ([" ", tag("span.tag", label)] for label in labels))

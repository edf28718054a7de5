"""How the page names states and targets. A state has a symbol and a word, so needs no colour."""

from typing import NamedTuple

from epcheck.lines import target_label, target_tags
from epcheck.records.results import Result, Results
from epcheck.report.html.markup import Markup, link, tag
from epcheck.results.status import has_nothing_to_count

NO_TARGET = "-"
"""Stands for "no provider" in a link. No target can have this name."""


class DisplayState(NamedTuple):
    """How the page shows a status, or a known failure."""

    symbol: str
    word: str
    meaning: str


STATES = {
    "fail": DisplayState("✕", "fail", "It failed, and is not in a baseline"),
    "known": DisplayState("◆", "known", "It failed, as a baseline or an xfail mark expects"),
    "ort_fault": DisplayState(
        "◇", "ORT fault", "It failed by ONNX Runtime's own fault, not by the provider's"
    ),
    "inconclusive": DisplayState(
        "?", "inconclusive", "No right answer or evidence was established"
    ),
    "fallback": DisplayState(
        "↓", "fallback", "The provider took no node, or not the one under test"
    ),
    "unsupported": DisplayState("⊘", "unsupported", "Cleanly refused: no kernel, opset too new"),
    "pass": DisplayState("✓", "pass", "The provider ran it, and it passed the check"),
    "uncounted": DisplayState(
        "\N{EN DASH}",
        "nothing to count",
        "The provider has no device memory, so memcpy passes without proving anything",
    ),
    "not_run": DisplayState("·", "not run", "Its message says why"),
}
"""The states in the order of their severity."""


def state_of(run: Results, result: Result) -> str:
    """A result's key in `STATES`."""
    return "uncounted" if has_nothing_to_count(run, result) else result.state


def symbol(text: str) -> Markup:
    return tag("span.symbol", text, **{"aria-hidden": "true"})


def result_link(case: str, target: str | None, check: str, text: str) -> Markup:
    """A link that opens a result's panel."""
    return link("summary", text, case=case, on=target or NO_TARGET, under=check)


def targets_in_order(run: Results) -> list[str | None]:
    """The targets as they were probed, then any that only results name, then None if used."""
    named = dict.fromkeys(result.target or None for result in run.results)
    return sorted(dict.fromkeys([*run.targets, *named]), key=lambda target: target is None)


def tags_of(run: Results, target: str | None, dry: bool) -> list[str]:
    """A target's tags, with "dry" also where only its results say so."""
    tags = target_tags(run, target)
    return ["dry", *tags] if dry and "dry" not in tags else tags


def target_name(run: Results, target: str | None, dry: bool = False) -> Markup:
    """A target's name with its tags."""
    name = tag("span.name", target or target_label(run, None))
    labels = ([" ", tag("span.tag", label)] for label in tags_of(run, target, dry))
    return tag("span.target", name, labels)

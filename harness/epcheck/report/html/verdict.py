"""The top of the page, which reads without scripts: the verdict, its caveats, the totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from epcheck.lines import DRY_MEANING, counted
from epcheck.records.results import Results
from epcheck.report.html.markup import Content, Markup, join, link, table, tag
from epcheck.report.html.words import (
    NO_TARGET,
    STATES,
    state_of,
    symbol,
    target_name,
    targets_in_order,
)
from epcheck.results import run_warnings, status
from epcheck.results.runners import is_dry

_SYMBOLS = {"good": "✓", "wary": "!", "bad": "✕"}
_MAX_WARNINGS, _MAX_GAPS = 4, 8


class Headline(NamedTuple):
    """A run's verdict as the page's banner shows it."""

    sentence: str
    tone: Literal["good", "wary", "bad"]
    exit_status: int


def headline(run: Results) -> Headline:
    """The banner for a run. Status 0 is green only if the run is also clean, and else wary."""
    code, sentence = status.conclude(run)
    sentence = sentence[0].upper() + sentence[1:]
    if code != status.OK:
        return Headline(sentence, "bad", code)
    return Headline(sentence, "good" if status.is_clean(run) else "wary", code)


def section(run: Results, head: Headline) -> Markup:
    """The banner, and the notices under it."""
    facts = [
        counted(len(run.results), "result"),
        counted(len({result.case for result in run.results}), "case"),
        counted(len({result.target for result in run.results} - {None}), "target"),
        f"exit status {head.exit_status}",
    ]
    if started := run.environment.get("started"):
        facts.insert(0, str(started).replace("T", " ").replace("+00:00", " UTC"))
    banner = tag(
        f"div.verdict.{head.tone}",
        symbol(_SYMBOLS[head.tone]),
        tag("div", tag("h1", head.sentence), tag("p", " · ".join(facts))),
    )
    return join([banner, tag("ul.notices", _caveats(run), _warnings(run))])


def _caveats(run: Results) -> Iterator[Markup]:
    """Yields a notice for each thing that the verdict doesn't cover."""
    if not run.complete:
        yield _notice("bad", "Incomplete", "This run lacks results that it was meant to have.")
    for name, info in status.missed_targets(run).items():
        why = [tag("b", name), f" can't be opened: {info.cause or 'no cause was recorded'}"]
        cure = info.cure and tag("span.sub", f"Cure: {info.cure}")
        yield _notice("bad" if info.required else "wary", "Not opened", why, cure)
    gaps = status.unproven(run)
    shown = gaps[:_MAX_GAPS]
    last_with = {gap.advice: gap for gap in shown}
    for gap in shown:
        advice = tag("span.sub", gap.advice) if last_with[gap.advice] is gap else None
        yield _notice("bad", "Not proven", str(gap), advice)
    if more := len(gaps[_MAX_GAPS:]):
        yield _notice("bad", "Not proven", f"{more:,} more, which report.junit.xml lists.")
    if partial := status.why_partial(run):
        to_join = " epcheck merge joins the shards." if run.shard else ""
        yield _notice("wary", "One shard" if run.shard else "Partial", partial, to_join)
    if dry := sum(is_dry(run, result) for result in run.results):
        share = "All results" if dry == len(run.results) else counted(dry, "result")
        yield _notice("plain", "Dry", f"{share} came from {DRY_MEANING}.")


def _warnings(run: Results) -> Content:
    items = [_notice("wary", "Warning", text) for text in run_warnings.warnings_of(run)]
    if len(items) <= _MAX_WARNINGS + 1:
        return items
    more = tag("summary", counted(len(items) - _MAX_WARNINGS, "more warning"))
    rest = tag("details", more, tag("ul.notices", items[_MAX_WARNINGS:]))
    return [items[:_MAX_WARNINGS], tag("li.more", rest)]


def _notice(tone: str, label: str, *content: Content) -> Markup:
    return tag(f"li.{tone}", tag("b.label", label), " ", tag("span", content))


def totals(run: Results) -> Markup:
    """The table of counts by target and state. Each number links to its results."""
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for result in run.results:
        counts[result.target][state_of(run, result)] += 1
    if not counts:
        return Markup()
    dry = {result.target for result in run.results if is_dry(run, result)}
    states = [state for state in STATES if any(count[state] for count in counts.values())]
    head = [tag("th", "Target"), tag("th", "Device"), tag("th", "onnxruntime")]
    for state in states:
        sign, word, meaning = STATES[state]
        head.append(tag("th.number", tag(f"span.state.{state}", symbol(sign), word), title=meaning))
    rows = []
    for target in targets_in_order(run):
        if target not in counts:
            continue
        info = run.targets.get(target or "")
        rows.append(
            [
                tag("th", target_name(run, target, target in dry), scope="row"),
                tag("td.quiet", info.device if info else None),
                tag("td.quiet", info.versions.get("onnxruntime") if info else None),
                [_total(target, state, counts[target][state], target in dry) for state in states],
            ]
        )
    return tag("div.totals", tag("h2", "By target"), table(head, rows))


def _total(target: str | None, state: str, number: int, dry: bool) -> Markup:
    if not number:
        return tag("td.number.none", "0")
    anchor = link("results", f"{number:,}", target=target or NO_TARGET, status=state)
    mark = [tag("span.tag", "dry"), " "] if dry and state == "pass" else None
    return tag(f"td.number.{state}", mark, anchor)

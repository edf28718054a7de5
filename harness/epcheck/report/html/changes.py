"""The page's section on what changed since the run before. It reads without scripts."""

from collections.abc import Sequence

from epcheck.lines import counted
from epcheck.processes import command_lines
from epcheck.records.changes import TITLES, WORSE, Change, Comparison, Trends, VersionChange
from epcheck.records.results import Results
from epcheck.report import changes_view
from epcheck.report.html.markup import Content, Markup, link, table, tag
from epcheck.report.html.words import result_link, symbol, target_name
from epcheck.results import status
from epcheck.results.findings import digits

_MAX_AT_ONCE, _MAX_IN_FULL = 4, 300
"""The limits are for each kind of change, so that many new failures can't hide a slowdown."""


def section(run: Results) -> Markup:
    comparison = run.changes
    if comparison is None:
        first = "There is no earlier run to compare this one with."
        return tag("div.changes", tag("p.quiet", first)) if run.trends else Markup()
    changes = _apart_from_failures(run, comparison)
    of_kinds = ([change for change in changes if change.kind == kind] for kind in TITLES)
    groups = [group for group in of_kinds if group]
    shown = [group[:_MAX_AT_ONCE] for group in groups]
    return tag(
        "div.changes",
        tag("h2", "What changed ", tag("span.lead", _compared(comparison))),
        _versions(comparison.versions),
        _table(run, shown, list(map(_title, groups))) if groups else tag("p", _nothing(comparison)),
        [_rest(run, group[_MAX_AT_ONCE:]) for group in groups if len(group) > _MAX_AT_ONCE],
        _how_to_accept(run),
        tag("ul.notes", (tag("li", note) for note in comparison.notes)),
        _tally(run.trends) if run.trends else None,
        _steps(run, run.trends, comparison) if run.trends else None,
    )


def _apart_from_failures(run: Results, comparison: Comparison) -> list[Change]:
    """The changes, less the new failures that the table of failures has."""
    others = (change for change in comparison.changes if not change.worse)
    return [*status.other_changes(run), *others]


def _compared(comparison: Comparison) -> str:
    compared = counted(comparison.compared, "result")
    if comparison.times_compared:
        compared += f" and {counted(comparison.times_compared, 'timing')}"
    return f"from {comparison.old} to {comparison.new}; {compared} compared"


def _nothing(comparison: Comparison) -> str:
    if comparison.changes:
        return "Nothing but the new failures."
    return "No change was found." if comparison.compared else "Nothing could be compared."


def _how_to_accept(run: Results) -> Content:
    if not (status.other_changes(run) and "history" in run.asked):
        return None
    command = command_lines.join(["epcheck", "history", str(run.asked["history"]), "--accept"])
    return [
        tag("p.more", "A change for the worse fails every run until it is fixed, or accepted:"),
        tag("p", tag("code.pastable", command)),
    ]


def _tally(trends: Trends) -> Content:
    if not trends.tally:
        return None
    nights = counted(len(trends.nights), "night")
    return tag("p.tally", link("trends", f"Timings over {nights}"), f": {trends.tally}.")


def _steps(run: Results, trends: Trends, comparison: Comparison) -> Content:
    """The table of the recent steps that are not among the changes, such as a small slowdown."""
    slower = {(c.case, c.target, c.label) for c in comparison.changes if c.kind == "slower"}
    recent = [
        (series, step)
        for series, step in changes_view.recent_steps(trends)
        if (series.case, series.target, series.label) not in slower
    ]
    if not recent:
        return None
    rows = []
    for series, step in recent[:_MAX_AT_ONCE]:
        tone, sign = ("fail", "▲") if step.after > step.before else ("pass", "▼")
        doubt: Content = None
        if series.verdict and series.verdict.kind == "too_noisy":
            tone, doubt = "inconclusive", [" ", tag("span.tag", "too noisy")]
        changed = "; ".join(changes_view.versions_in_words(step.versions)) or "none"
        size = changes_view.step_in_words(step).replace("->", "→")
        cells = [
            tag("td", tag(f"span.state.{tone}", symbol(sign), size), doubt),
            tag("td", tag("span.name", link("trends", series.case, trend=series.case))),
            tag("td", tag("span.name", series.label)),
            tag("td", target_name(run, series.target, False)),
            tag("td", tag("span.name", trends.nights[step.night].started[:10])),
            tag("td.wide.quiet", tag("div.clamp", changed.replace(" -> ", " → "))),
        ]
        rows.append(cells)
    titles = ("Step", "Case", "Timed", "Target", "Since", "Versions that changed")
    more = len(recent) - len(rows)
    return tag(
        "div.steps",
        tag("h2", "Recent steps ", tag("span.lead", "times that moved to a new level and stayed")),
        table([tag("th", title) for title in titles], rows),
        tag("p.more", link("trends", counted(more, "more step"))) if more else None,
    )


def _versions(versions: Sequence[VersionChange]) -> Content:
    targets = changes_view.targets_by_version_change(versions, "→")
    items = [
        tag("li", change, tag("span.quiet", f" on {', '.join(names)}") if names else None)
        for change, names in targets.items()
    ]
    return tag("ul.versions", items) if items else None


def _table(run: Results, groups: Sequence[Sequence[Change]], headings: Sequence[Content]) -> Markup:
    """A table of groups of changes, each with its heading in its first row."""
    detailed = any(change.detail for group in groups for change in group)
    titles = ("Change", "Case", "Check", "Target", "Before", "Now", "Detail" if detailed else "")
    rows = (
        [tag("th", None if index else heading, scope="row"), _cells(run, change)]
        for group, heading in zip(groups, headings, strict=True)
        for index, change in enumerate(group)
    )
    return table([tag("th", title) for title in titles], rows)


def _title(group: Sequence[Change]) -> Content:
    kind = group[0].kind
    tone, sign = ("fail", "✕") if kind in WORSE else ("pass", "✓")
    if kind == "remark":
        tone, sign = "not_run", "·"
    title = tag(f"span.state.{tone}", symbol(sign), TITLES[kind])
    return [title, " ", tag("span.count", f"{len(group):,}")]


def _rest(run: Results, group: Sequence[Change]) -> Markup:
    """A folded table of the further changes of one kind."""
    more = len(group[_MAX_IN_FULL:])
    return tag(
        "details",
        tag("summary", f"{TITLES[group[0].kind]}: {len(group):,} more"),
        _table(run, [group[:_MAX_IN_FULL]], [None]),
        tag("p", f"{more:,} more are in results.json.") if more else None,
    )


def _cells(run: Results, change: Change) -> Content:
    case: Content = "the whole target"
    if change.case is not None:
        case = result_link(change.case, change.target, change.check or "", change.case)
    return [
        tag("td", tag("span.name", case)),
        tag("td", tag("span.name", change.check)),
        tag("td", target_name(run, change.target, change.dry)),
        tag("td.quiet", tag("span.name", change.before)),
        tag("td", tag("b.name", change.after)),
        tag("td.wide.quiet", tag("div.detail", digits.rounded(change.detail))),
    ]

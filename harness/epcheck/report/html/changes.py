"""The page's section on what changed since the run before. It reads without scripts."""

from collections.abc import Sequence

from epcheck.lines import counted
from epcheck.records.changes import TITLES, WORSE, Change, Comparison, Trends, VersionChange
from epcheck.records.results import Results
from epcheck.report import changes_view
from epcheck.report.html.markup import Content, Markup, link, table, tag
from epcheck.report.html.words import result_link, symbol, target_name

_MAX_AT_ONCE, _MAX_IN_FULL = 4, 300
"""The limits are for each kind of change, so that many new failures can't hide a slowdown."""


def section(run: Results) -> Markup:
    comparison = run.changes
    if comparison is None:
        first = "There is no earlier run to compare this one with."
        return tag("div.changes", tag("p.quiet", first)) if run.trends else Markup()
    of_kinds = ([change for change in comparison.changes if change.kind == kind] for kind in TITLES)
    groups = [group for group in of_kinds if group]
    return tag(
        "div.changes",
        tag("h2", "What changed ", tag("span.lead", _compared(comparison))),
        _versions(comparison.versions),
        _table(run, groups, _MAX_AT_ONCE) if groups else tag("p", _nothing(comparison)),
        [_in_full(run, group) for group in groups if len(group) > _MAX_AT_ONCE],
        tag("ul.notes", (tag("li", note) for note in comparison.notes)),
        _steps(run, run.trends) if run.trends else None,
    )


def shows_every_new_failure(run: Results) -> bool:
    """True if this section's first rows list all new failures, so that no other need list them."""
    new = changes_view.by_kind(run.changes)["new_failure"] if run.changes else []
    shown = {(change.case, change.target or "", change.check) for change in new[:_MAX_AT_ONCE]}
    return all(result.key in shown for result in run.results if result.newly_failed)


def _compared(comparison: Comparison) -> str:
    compared = counted(comparison.compared, "result")
    if comparison.times_compared:
        compared += f" and {counted(comparison.times_compared, 'timing')}"
    return f"from {comparison.old} to {comparison.new}; {compared} compared"


def _nothing(comparison: Comparison) -> str:
    return "No change was found." if comparison.compared else "Nothing could be compared."


def _steps(run: Results, trends: Trends) -> Content:
    """The table of recent steps, which may show a slowdown too small for one night's comparison."""
    if not (recent := changes_view.recent_steps(trends)):
        return None
    rows = []
    for series, step in recent[:_MAX_AT_ONCE]:
        tone, sign = ("fail", "▲") if step.after > step.before else ("pass", "▼")
        changed = "; ".join(changes_view.versions_in_words(step.versions)) or "none"
        size = changes_view.step_in_words(step).replace("->", "→")
        cells = [
            tag("td", tag(f"span.state.{tone}", symbol(sign), size)),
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


def _table(run: Results, groups: Sequence[Sequence[Change]], most: int) -> Markup:
    """A table of the first `most` changes of each group. A group is of one kind."""
    detailed = any(change.detail for group in groups for change in group[:most])
    titles = ("Change", "Case", "Check", "Target", "Before", "Now", "Detail" if detailed else "")
    rows = (
        [tag("th", None if index else _title(group), scope="row"), _cells(run, change)]
        for group in groups
        for index, change in enumerate(group[:most])
    )
    return table([tag("th", title) for title in titles], rows)


def _title(group: Sequence[Change]) -> Content:
    kind = group[0].kind
    tone, sign = ("fail", "✕") if kind in WORSE else ("pass", "✓")
    if kind == "remark":
        tone, sign = "not_run", "·"
    title = tag(f"span.state.{tone}", symbol(sign), TITLES[kind])
    return [title, " ", tag("span.count", f"{len(group):,}")]


def _in_full(run: Results, group: Sequence[Change]) -> Markup:
    """A folded table of all the changes of one kind."""
    more = len(group[_MAX_IN_FULL:])
    return tag(
        "details",
        tag("summary", f"{TITLES[group[0].kind]}: all {len(group):,}"),
        _table(run, [group], _MAX_IN_FULL),
        tag("p", f"{more:,} more are in results.json.") if more else None,
    )


def _cells(run: Results, change: Change) -> Content:
    case: Content = "the whole target"
    if change.case is not None:
        case = result_link(change.case, change.target, change.check or "", change.case)
    return [
        tag("td", tag("span.name", case)),
        tag("td", change.check),
        tag("td", target_name(run, change.target, change.dry)),
        tag("td.quiet", tag("span.name", change.before)),
        tag("td", tag("b.name", change.after)),
        tag("td.wide.quiet", tag("div.clamp", change.detail, title=change.detail)),
    ]

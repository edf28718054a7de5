"""What changed since the run before, as it reads without scripts."""

from collections.abc import Sequence

from epcheck.records.changes import TITLES, WORSE, Change, ChangeKind, Comparison, VersionChange
from epcheck.records.results import Results
from epcheck.report.html.markup import Content, Markup, link, table, tag
from epcheck.report.html.words import count, symbol, target_name

_OPEN_UP_TO, _MOST_ROWS = 8, 200


def section(run: Results) -> Markup:
    comparison = run.changes
    if comparison is None:
        first = "There is no earlier run to compare this one with."
        return tag("div.changes", tag("p.quiet", first)) if run.trends else Markup()
    groups = {kind: [each for each in comparison.changes if each.kind == kind] for kind in TITLES}
    return tag(
        "div.changes",
        tag("h2", "What changed ", tag("span.lead", _compared(comparison))),
        _versions(comparison.versions),
        [_group(run, kind, changes) for kind, changes in groups.items() if changes],
        None if comparison.changes else tag("p", _nothing(comparison)),
        tag("ul.notes", (tag("li", note) for note in comparison.notes)),
    )


def _compared(comparison: Comparison) -> str:
    compared = count(comparison.compared, "result")
    if comparison.times_compared:
        compared += f" and {count(comparison.times_compared, 'time')}"
    return f"from {comparison.old} to {comparison.new}, in {compared}"


def _nothing(comparison: Comparison) -> str:
    return "Nothing changed." if comparison.compared else "Nothing could be compared."


def _versions(versions: Sequence[VersionChange]) -> Content:
    targets: dict[str, list[str]] = {}
    for each in versions:
        change = f"{each.name} {each.before or 'none'} → {each.after or 'none'}"
        targets.setdefault(change, []).extend(filter(None, [each.target]))
    items = [
        tag("li", change, tag("span.quiet", f" on {', '.join(names)}") if names else None)
        for change, names in targets.items()
    ]
    return tag("ul.versions", items) if items else None


def _group(run: Results, kind: ChangeKind, changes: Sequence[Change]) -> Markup:
    tone, sign = ("fail", "▲") if kind in WORSE else ("pass", "▼")
    if kind == "remark":
        tone, sign = "not_run", "•"
    title = tag(f"span.state.{tone}", symbol(sign), TITLES[kind])
    head = [tag("th", each) for each in ("Case", "Check", "Target", "Before", "Now", "Detail")]
    rows = [_row(run, change) for change in changes[:_MOST_ROWS]]
    more = len(changes) - len(rows)
    # Hundreds of new failures must not push the slowdowns out of sight.
    shown = {"open": ""} if kind in WORSE and len(changes) <= _OPEN_UP_TO else {}
    return tag(
        "details",
        tag("summary", title, " ", tag("span.count", f"{len(changes):,}"), _examples(changes)),
        table(head, rows),
        tag("p.more", f"{more:,} more are in results.json.") if more else None,
        **shown,
    )


def _examples(changes: Sequence[Change]) -> Markup:
    names = dict.fromkeys(each.case or each.target or "" for each in changes[:_OPEN_UP_TO])
    dry = [" ", tag("span.tag", "dry")] if all(each.dry for each in changes) else None
    return tag("span.examples", dry, " ", ", ".join(names))


def _row(run: Results, change: Change) -> Content:
    case: Content = "the whole target"
    if change.case is not None:
        where = {"case": change.case, "on": change.target or "-", "under": change.check or ""}
        case = link("summary", change.case, **where)
    ratio = tag("span.quiet", f" {change.ratio - 1:+.0%}") if change.ratio else None
    return [
        tag("td", tag("span.name", case)),
        tag("td", change.check),
        tag("td", target_name(run, change.target, change.dry)),
        tag("td.quiet.unbroken", change.before),
        tag("td.unbroken", tag("b", change.after), ratio),
        tag("td.wide.quiet", tag("div.clamp", change.detail)),
    ]

"""The page's two lists of new failures that read without scripts: a brief one and a full one."""

from collections.abc import Sequence

from epcheck.lines import counted
from epcheck.records.results import Results
from epcheck.report.html.markup import Content, Markup, join, link, table, tag
from epcheck.report.html.words import STATES, result_link, symbol, target_name
from epcheck.results.findings import Finding, digits
from epcheck.results.runners import is_dry

_MAX_IN_BRIEF, _MAX_IN_FULL, _MAX_NAMED = 5, 100, 3


def subject(finding: Finding) -> str:
    """Names a finding's operators if it is of a generated suite, or else its cases."""
    cases = dict.fromkeys(result.case for result in finding.results)
    names = finding.subjects if finding.is_generated else list(cases)
    text = ", ".join(names[:_MAX_NAMED])
    return f"{text} and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else text


def kind(finding: Finding) -> str:
    example = finding.example
    return "bad input" if example.metrics.get("bad_input") else example.kind or "fail"


def in_brief(run: Results, findings: Sequence[Finding]) -> Markup:
    """The table of the first few new findings, under the verdict."""
    new = [finding for finding in findings if finding.example.newly_failed]
    if not new:
        return Markup()
    aged = sorted(zip(new, _ages(run, new), strict=True), key=lambda pair: pair[1] != "new")
    head = [tag("th", title) for title in ("Kind", "What", "Target", "Blame")]
    rows = [_row(run, finding, age) for finding, age in aged[:_MAX_IN_BRIEF]]
    failed = counted(sum(len(finding.results) for finding in new), "result")
    lead = tag("span.lead", f"{counted(len(new), 'finding')}, from {failed}")
    more = len(new) - len(rows)
    return tag(
        "div.brief",
        tag("h2", "Failures to look at ", lead),
        table([*head, tag("th.number", "Results")], rows),
        tag("p.more", link("failures", counted(more, "more finding"))) if more else None,
    )


def _ages(run: Results, findings: Sequence[Finding]) -> list[str | None]:
    """Whether each finding came with this run, if there is an earlier run to tell by."""
    if not (run.changes and run.changes.compared):
        return [None] * len(findings)
    changes = (change for change in run.changes.changes if change.kind == "new_failure")
    new = {(change.case, change.target or "", change.check) for change in changes}
    return [
        "new" if any(result.key in new for result in finding.results) else "not new"
        for finding in findings
    ]


def _row(run: Results, finding: Finding, age: str | None) -> Content:
    example = finding.example
    about = result_link(example.case, example.target, example.check, subject(finding))
    checks = tag("span.quiet", f" {', '.join(finding.checks)}")
    return [
        tag("td", _kind(finding), age and [" ", tag("span.tag", age)]),
        tag("td.wide", tag("b", about), checks, tag("div.detail", finding.title)),
        tag("td", _targets(run, finding)),
        tag("td", example.blame),
        tag("td.number", f"{len(finding.results):,}"),
    ]


def in_full(run: Results, findings: Sequence[Finding]) -> Markup:
    """The new findings with their messages. scripts/failures.js replaces this list with its own."""
    new = [finding for finding in findings if finding.example.newly_failed]
    if not new:
        return Markup()
    more = len(new[_MAX_IN_FULL:])
    rest = f"{counted(more, 'more finding')}: turn scripts on, or see results.json."
    articles = [_article(run, finding) for finding in new[:_MAX_IN_FULL]]
    return join(
        [
            tag("h2", "New failures"),
            articles,
            tag("p.more", rest) if more else None,
        ]
    )


def _article(run: Results, finding: Finding) -> Markup:
    example = finding.example
    which = f"{counted(len(finding.results), 'result')}, such as {example.check} of {example.case}"
    return tag(
        "article",
        tag("h3", _kind(finding), " ", subject(finding), " ", _targets(run, finding)),
        tag("p.quiet", which, example.blame and f". Blame: {example.blame}"),
        tag("pre", digits.rounded(example.message)),
        example.repeat and tag("pre", example.repeat),
    )


def _kind(finding: Finding) -> Markup:
    return tag("span.state.fail", symbol(STATES["fail"].symbol), kind(finding))


def _targets(run: Results, finding: Finding) -> Markup:
    targets = {result.target: is_dry(run, result) for result in finding.results}
    return tag("span.targets", ([target_name(run, *pair), " "] for pair in targets.items()))

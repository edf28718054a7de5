"""report.html: one file, drawn from results.json alone. See docs/results.md."""

import base64
import hashlib
from pathlib import Path
from string import Template

from epcheck.records.results import Results
from epcheck.report.html import changes, failures, payload, verdict
from epcheck.report.html.markup import tag
from epcheck.results import findings

__all__ = ["render"]

_HERE = Path(__file__).parent
_STYLES = ("colours", "base", "widgets", "summary", "sections", "charts")
_SCRIPTS = (
    "dom",
    "format",
    "data",
    "view",
    "widgets",
    "chart",
    "detail",
    "matrix",
    "coverage",
    "failures",
    "copies",
    "rebuilds",
    "latency_chart",
    "latency",
    "trends",
    "targets",
    "main",
)
"""They become one module, so each may call what another defines."""


def render(results: Results) -> str:
    found = sorted(findings.group(results.results), key=lambda each: each.example.known)
    style = "".join(_read(f"styles/{name}.css") for name in _STYLES)
    script = "".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    headline = verdict.headline(results)
    listed = changes.shows_every_new_failure(results)
    return Template(_read("page.html")).substitute(
        title=tag("title", f"{headline.sentence} · epcheck"),
        style=style,
        style_hash=_digest(style),
        script=script,
        script_hash=_digest(script),
        verdict=verdict.section(results, headline),
        changes=changes.section(results),
        new_failures="" if listed else failures.in_brief(results, found),
        totals=verdict.totals(results),
        failures=failures.in_full(results, found),
        data=payload.as_json(results, found),
    )


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

"""Renders report.html, one self-contained page drawn from results.json. See docs/results.md.

The verdict, the changes and the new failures are HTML that reads without scripts. The scripts draw
the other sections from data that `payload` embeds.
"""

import base64
import hashlib
from pathlib import Path
from string import Template

from epcheck.records.results import Results
from epcheck.report.html import changes, failures, payload, verdict
from epcheck.report.html.markup import tag
from epcheck.results import findings

_HERE = Path(__file__).parent
_STYLES = ("colours", "base", "widgets", "summary", "sections", "charts", "narrow")
_SCRIPTS = (
    "dom",
    "format",
    "data",
    "view",
    "positions",
    "tables",
    "widgets",
    "chart",
    "layers",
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
    grouped = sorted(
        findings.group(results.results), key=lambda each: not each.example.newly_failed
    )
    style = "".join(_read(f"styles/{name}.css") for name in _STYLES)
    script = "".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    headline = verdict.headline(results)
    return Template(_read("page.html")).substitute(
        title=tag("title", f"{headline.sentence} · epcheck"),
        style=style,
        style_hash=_digest(style),
        script=script,
        script_hash=_digest(script),
        verdict=verdict.section(results, headline),
        changes=changes.section(results),
        new_failures=failures.in_brief(results, grouped),
        totals=verdict.totals(results),
        failures=failures.in_full(results, grouped),
        data=payload.as_json(results, grouped),
    )


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    """The hash by which the page's content security policy allows its own style and script."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

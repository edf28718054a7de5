"""Escapes untrusted text for GitHub's Markdown, and fits a document's sections into a size."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from epcheck.report.exports import visible

_NEEDS_TAGS = re.compile(r"[`|<>&\\]")
_MARKUP = re.compile(r"[`|<>&\\*~\[\]$@:]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_FOR_CLOSING_LINES = 80


def code(text: str | None, longest: int = 200) -> str:
    """Formats text as code on one line, where GitHub makes no mention, link or emoji of it."""
    text = text or ""
    if len(text) > longest:
        text = f"{text[:longest]}…"
    text = visible(text).replace("\n", "\\n").replace("\t", " ")
    if not text.strip():
        return ""
    if not _NEEDS_TAGS.search(text):
        return f"`{text}`"
    escaped = _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"&#{ord(match[0])};"), text)
    return f"<code>{escaped}</code>"


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(*titles: str) -> list[str]:
    return [row(titles), "|---" * len(titles) + "|"]


@dataclass(frozen=True)
class Section:
    """A heading, which may end in a table's head, and the lines under it."""

    head: Sequence[str]
    items: Sequence[str]
    total: int
    """The number of items in all; `items` may be only the first."""


def fit(sections: Sequence[Section], most_bytes: int) -> str:
    """Joins the sections within a size. Each adds an item in turn, so none crowds out the rest."""
    sections = [section for section in sections if section.total]
    left = most_bytes - sum(_size("\n".join(s.head)) + _FOR_CLOSING_LINES for s in sections)
    shown = [0] * len(sections)
    for index in range(max((len(section.items) for section in sections), default=0)):
        for number, section in enumerate(sections):
            if shown[number] == index < len(section.items) and _size(section.items[index]) <= left:
                left -= _size(section.items[index])
                shown[number] += 1
    blocks = []
    for section, count in zip(sections, shown, strict=True):
        blocks.append("\n".join([*section.head, *section.items[:count]]))
        if more := section.total - count:
            blocks.append(f"Left out: {more:,} more, which results.json has.")
    return "\n\n".join(blocks)


def _size(text: str) -> int:
    return len(text.encode()) + 1

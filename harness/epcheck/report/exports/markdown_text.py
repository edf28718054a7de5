"""Other people's text in GitHub's Markdown, and a document that keeps within a size."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from epcheck.report.exports import visible

_NEEDS_TAGS = re.compile(r"[`|<>&\\]")
_MARKUP = re.compile(r"[`|<>&\\*~\[\]$@:]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_FOR_CLOSING_LINES = 80


def code(text: str | None, longest: int = 200) -> str:
    """On one line, and as code: there GitHub makes no mention, link or emoji of it."""
    text = text or ""
    text = visible(text[:longest]).replace("\n", "\\n").replace("\t", " ") + "…" * (
        len(text) > longest
    )
    if not text.strip():
        return ""
    if not _NEEDS_TAGS.search(text):
        return f"`{text}`"
    escaped = _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"&#{ord(found[0])};"), text)
    return f"<code>{escaped}</code>"


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(*titles: str) -> list[str]:
    return [row(titles), "|---" * len(titles) + "|"]


@dataclass(frozen=True)
class Section:
    head: Sequence[str]
    items: Sequence[str]
    total: int
    """How many there are in all; `items` may be only the first."""


def fit(sections: Sequence[Section], most_bytes: int) -> str:
    """The sections take an item each in turn, so that a long one can't crowd out the rest."""
    sections = [section for section in sections if section.total]
    left = most_bytes - sum(_size("\n".join(s.head)) + _FOR_CLOSING_LINES for s in sections)
    shown = [0] * len(sections)
    for at in range(max((len(section.items) for section in sections), default=0)):
        for number, section in enumerate(sections):
            if shown[number] == at < len(section.items) and _size(section.items[at]) <= left:
                left -= _size(section.items[at])
                shown[number] += 1
    blocks = []
    for section, count in zip(sections, shown, strict=True):
        blocks.append("\n".join([*section.head, *section.items[:count]]))
        if more := section.total - count:
            blocks.append(f"Left out: {more:,} more, which results.json has.")
    return "\n\n".join(blocks)


def _size(text: str) -> int:
    return len(text.encode()) + 1

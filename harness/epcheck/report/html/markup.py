"""HTML in which a string is text, unless `tag` made it."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias
from urllib.parse import urlencode

from epcheck.lines import printable


class Markup(str):
    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: str) -> Markup:
    """`name` may end in classes, as in "p.note"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(f' {key}="{_text(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{join(content)}</{name}>")


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(_text(content))
    return Markup("".join(map(join, content or ())))


def table(head: Iterable[Content], rows: Iterable[Content]) -> Markup:
    body = tag("tbody", (tag("tr", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", tag("tr", head)), body))


def link(section: str, *content: Content, **view: str) -> Markup:
    """To a section, with a filter or an open result. scripts/view.js reads it."""
    query = urlencode({key: printable(value) for key, value in view.items()})
    return tag("a", content, href=f"#{section}?{query}" if view else f"#{section}")


def _text(text: str) -> str:
    return escape(text if text.isprintable() else "\n".join(map(printable, text.split("\n"))))

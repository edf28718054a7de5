"""Builds HTML safely: any string is escaped as text, unless `tag` made it."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias
from urllib.parse import urlencode

from epcheck.lines import printable


class Markup(str):
    """A string that is HTML already, and is not escaped again."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: str) -> Markup:
    """Makes an element. `name` may end in classes, as in "p.note"."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    written = "".join(f' {key}="{_text(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{join(content)}</{name}>")


def join(content: Content) -> Markup:
    """Flattens content into HTML. It escapes plain strings and skips None."""
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(_text(content))
    return Markup("".join(map(join, content or ())))


def table(head: Iterable[Content], rows: Iterable[Content]) -> Markup:
    body = tag("tbody", (tag("tr", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", tag("tr", head)), body))


def link(section: str, *content: Content, **view: str) -> Markup:
    """A link to a section, with a filter or an open result in `view`. scripts/view.js reads it."""
    # `printable` also escapes CI commands, which the scripts leave as they are.
    query = urlencode({k: v if v.isprintable() else printable(v) for k, v in view.items()})
    return tag("a", content, href=f"#{section}?{query}" if view else f"#{section}")


def _text(text: str) -> str:
    return escape(text if text.isprintable() else "\n".join(map(printable, text.split("\n"))))

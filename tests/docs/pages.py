"""Reads the manual's pages: their code, links and headings."""

import functools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from string import Template

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Command:
    line: str
    words: tuple[str, ...]
    shown: tuple[str, ...] = ()
    """The output that the page shows under it."""


def page_named(name):
    return ROOT / "docs" / f"{name}.md"


@functools.cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def fences(page, *languages):
    found = [(token.info, token.content) for token in _tokens(page) if token.type == "fence"]
    return [(language, text) for language, text in found if not languages or language in languages]


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [target for target in targets if target]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = (tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def rows(page, heading):
    """The cells of each row of the tables under a heading, as written."""
    tokens, found, inside = _tokens(page), [], False
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            inside = tokens[index + 1].content == heading
        elif inside and token.type == "td_open":
            if tokens[index - 1].type == "tr_open":
                found.append([])
            found[-1].append(tokens[index + 1].content)
    assert found, f"{page.name} has no table under {heading!r}"
    return found


def first_column(page, heading):
    return [span for row in rows(page, heading) for span in re.findall(r"`([^`]+)`", row[0])]


def commands(page):
    """Each line of an `sh` block, and each `$` line of a `console` block with its output."""
    found, variables = [], {}
    for language, text in fences(page, "sh", "console"):
        joined = re.sub(r"\\\n\s*", "", text)
        entries = re.split(r"(?m)^\$ ", joined) if language == "console" else joined.splitlines()
        for line, *shown in (entry.splitlines() for entry in entries if entry.strip()):
            for part in line.split(" && "):
                words = shlex.split(Template(part).safe_substitute(variables), comments=True)
                if len(words) == 1 and (assigned := re.fullmatch(r"(\w+)=(.*)", words[0])):
                    variables[assigned[1]] = assigned[2]
                elif words:
                    found.append(Command(part, tuple(words), tuple(shown)))
    return found


def unseen(shown, output):
    """The shown lines that the output lacks, in order. Spacing is free, and `...` is any text."""
    lines = [" ".join(line.split()) for line in output.splitlines()]
    missing = []
    for wanted in (" ".join(line.split()) for line in shown if line.strip() not in ("", "...")):
        pattern = re.compile(".*".join(map(re.escape, re.split(r" ?\.\.\. ?", wanted))))
        at = next((index for index, line in enumerate(lines) if pattern.fullmatch(line)), None)
        if at is None:
            missing.append(wanted)
        else:
            del lines[: at + 1]
    return missing

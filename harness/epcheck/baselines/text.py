"""Edits a baseline file table by table, so that all that isn't changed stays as it was written."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from epcheck.errors import InputError
from epcheck.files import write_atomically
from epcheck.textfiles import composed, read_text, read_toml

_START = "# What epcheck expects. `epcheck baseline` keeps reasons and comments.\nformat = 1\n"
# The comments directly above a table are its own.
_TABLE = re.compile(
    r"""^(?:[ \t]*#.*\n)*[ \t]*\[\[\s*["']?(known|passed)["']?\s*\]\]""", re.MULTILINE
)
# A comment between blank lines is a heading for the tables below. A string can't end in it.
_CLOSING_COMMENT = re.compile(r"""\n\n(#(?!.*("{3}|'{3})).*\n)+\n*\Z""")
_TOKEN = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*')(?:[ \t,]*(#.*))?|(#.*)""")


class TomlTable:
    """The text of one `[[known]]` or `[[passed]]` table, with the comments above it.

    Tables are edited one by one, because tomlkit would regroup a whole file's tables, and give a
    comment to the table above it.
    """

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text

    def set(self, key: str, value: Any, renamed: Mapping[str, str] | None = None) -> None:
        """Sets a key. A name in a list keeps its comments, also where it is `renamed`."""
        body = _CLOSING_COMMENT.sub("", self.text).rstrip("\n")
        document = tomlkit.parse(body + "\n")
        table: Any = document[self.name]
        old = table[0].get(key)
        if isinstance(value, Mapping) and old is not None:
            old.update(value)
        elif isinstance(value, list):
            written = old.as_string() if isinstance(old, list) else ""  # type: ignore[attr-defined]
            table[0][key] = tomlkit.array(_array(value, written, renamed or {}))
        else:
            table[0][key] = tomlkit.value(_value(value))
        self.text = document.as_string().rstrip("\n") + self.text[len(body) :]


class BaselineText:
    """A baseline file as a list of tables to edit. The first item is the text before any table."""

    def __init__(self, path: Path) -> None:
        self._path = path
        data = read_toml(path) if path.exists() else {}
        self._original = read_text(path) if path.exists() else ""
        text = self._original if self._original.strip() else _START
        self._newline = "\r\n" if path.exists() and b"\r" in path.read_bytes() else "\n"
        self.tables = _split(text if text.endswith("\n") else text + "\n")
        inline = {"known", "passed"} & tomllib.loads(self.tables[0].text).keys()
        if inline and re.search(r"(^|\s)#", text):
            raise InputError(f"{path}: write its entries as [[{min(inline)}]] tables to update it")
        if inline:
            self.tables = [TomlTable("", _START)]
            for name in "known", "passed":
                for values in data.get(name, ()):
                    self.add(name, values)

    def named(self, name: str) -> list[TomlTable]:
        """The `known` or the `passed` tables, in the file's order."""
        return [table for table in self.tables if table.name == name]

    def add(self, name: str, values: Mapping[str, Any]) -> None:
        """Adds a table after the last of its name. Known failures stay in front, for reviewers."""
        lines = "".join(f"{key} = {_value(value)}\n" for key, value in values.items())
        earlier = ("", "known", name)
        index = max(index for index, table in enumerate(self.tables) if table.name in earlier)
        self.tables[index].text = self.tables[index].text.rstrip("\n") + "\n\n"
        self.tables.insert(index + 1, TomlTable(name, f"[[{name}]]\n{lines}\n"))

    def write(self) -> bool:
        """Writes the file atomically. Returns False if there was nothing to change."""
        text = "".join(table.text for table in self.tables).rstrip("\n") + "\n"
        if self._path.exists() and text.rstrip("\n") == self._original.rstrip("\n"):
            return False
        try:
            content = text.replace("\n", self._newline).encode()
            write_atomically(self._path.resolve(), content, keep_mode=True)
        except UnicodeEncodeError as error:
            raise InputError(f"{self._path}: can't be written: a name is not valid text") from error
        except OSError as error:
            raise InputError(f"{self._path}: can't be written: {error.strerror}") from error
        return True


def _split(text: str) -> list[TomlTable]:
    tables = []
    name = ""
    start = 0
    for header in _TABLE.finditer(text):
        try:
            tomllib.loads(text[start : header.start()])
        except tomllib.TOMLDecodeError:
            continue  # it is inside a reason's text
        tables.append(TomlTable(name, text[start : header.start()]))
        name, start = header[1], header.start()
    return [*tables, TomlTable(name, text[start:])]


def _value(value: Any) -> str:
    """Formats a value as TOML."""
    if isinstance(value, Mapping):
        pairs = (f"{tomlkit.key(k).as_string()} = {_value(v)}" for k, v in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        one_name = len(value) == 1 and isinstance(value[0], str)
        if one_name or all(isinstance(item, int) for item in value):
            return f"[{', '.join(map(_value, value))}]"
        return _array(value, "", {})
    return str(tomlkit.item(value).as_string())


def _array(names: Sequence[Any], written: str, renamed: Mapping[str, str]) -> str:
    """Formats an array, an item a line. A name keeps its comments from the `written` array."""
    comments: dict[str, tuple[list[str], str]] = {}
    above: list[str] = []
    tokens = _TOKEN.findall(written) if "#" in written else []
    for string, beside, alone in tokens:
        if alone:
            above.append(alone)
        else:
            name = composed(tomllib.loads(f"a = {string}")["a"])
            comments[renamed.get(name, name)], above = (above, beside), []
    lines = []
    for name in names:
        over, beside = comments.get(str(name), ([], ""))
        lines += [*over, *f"{_value(name)},  {beside}".rstrip().split("\n")]
    return "[\n" + "".join(f"  {line}\n" for line in (*lines, *above)) + "]"

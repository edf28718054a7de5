"""Reads and validates hand-written text, with errors that name the file, place and cause."""

import difflib
import io
import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file

Schema = TypeVar("Schema", bound=pydantic.BaseModel)

TOML_BYTES = 64 << 20
# Each of these tables maps a pattern for a line that doesn't parse to advice on it.
_PASTING_MISTAKES = {
    r"^\s*```": "remove the code fence",
    r"[\u2018\u2019\u201c-\u201e]": "replace its curly quotes with straight ones",
    r"[\xa0\u2000-\u200d\u202f\u2060\u3000\ufeff]": "it has a no-break or invisible space",
}
_TOML_MISTAKES = {
    r'"[^"]*\\[^"\\]': "in double quotes a backslash is an escape; write a path with / instead",
    r"^\s*(;|//)": "a comment begins with #",
    r";\s*$": "remove the semicolon at its end",
    r"\d\s*;\s*\d": "put commas between values, not semicolons",
    r"=\s*(True|TRUE|False|FALSE)\b": "write true and false in small letters",
    r"^[^{\[]*=\s*\d+,\d+\s*$": "write a decimal with a point, and a list as [1, 2]",
    r"^[^=#\"']*[^\x00-\x7f]": "put a name with accents or another script in quotes",
    r"^\s*[\w.-]+\s*:": "write `key = value`",
    r"=\s*(?!true|false)[A-Za-z/~.][^\"']*$": "put the text in quotes",
}


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def composed(name: str) -> str:
    """Normalizes a name to Unicode's NFC. macOS keeps an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


ANY_CASE = pydantic.BeforeValidator(_lowered)
"""An annotation that lets a keyword be written in any letter case."""
CaseName = Annotated[str, pydantic.AfterValidator(composed)]


class Strict(pydantic.BaseModel):
    """The base of TOML tables' schemas. It refuses an unknown key, and suggests the nearest."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        unknown = [k for k in table if k not in cls.model_fields] if isinstance(table, dict) else []
        if unknown:
            raise ValueError("; ".join(unknown_name("key", k, cls.model_fields) for k in unknown))
        return table


def unknown_name(what: str, name: str, known: Iterable[str], like: str = "") -> str:
    """Writes the message for an unknown name, with the nearest known one or else all of them.

    `like` is a plainer spelling of the name, by which the nearest is sought.
    """
    choices = list(known)
    lowered = {choice.lower(): choice for choice in reversed(choices)}
    near = [lowered[n] for n in difflib.get_close_matches(like or name.lower(), lowered, n=1)]
    hint = f"did you mean {near[0]!r}?" if near else f"choose from: {', '.join(choices) or 'none'}"
    return f"unknown {what} {name!r}: {hint}"


def read_bytes(path: Path, limit: int) -> bytes:
    """Reads a regular file of at most `limit` bytes, or the null device."""
    if str(path) == os.devnull:
        return b""
    if (size := size_of_file(path)) > limit:
        raise InputError(f"it has {size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB")
    refuse_lfs_pointer(path)
    return path.read_bytes()


def decode(content: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, or the UTF-16 that PowerShell writes, and turns line ends into line feeds."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"not UTF-8 text (line {line}); save it as UTF-8") from error


def read_text(path: Path) -> str:
    with blaming(path):
        return decode(read_bytes(path, TOML_BYTES))


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"{path}: not valid TOML: it is nested too deeply") from error
    except ValueError as error:  # also a number with too many digits
        hint = likely_cause(text, str(error), _TOML_MISTAKES)
        raise InputError(f"{path}: not valid TOML: {error}{hint}") from error


def likely_cause(text: str, complaint: str, mistakes: Mapping[str, str]) -> str:
    """Returns "; ADVICE" if the line in a parser's complaint has a known mistake, else "".

    The line itself isn't quoted, because it may hold a secret.
    """
    lines, number = text.rstrip().split("\n"), re.search(r"line:? (\d+)", complaint)
    line = lines[min(int(number[1]), len(lines)) - 1] if number else lines[-1]
    for pattern, advice in {**_PASTING_MISTAKES, **mistakes}.items():
        if re.search(pattern, line[:1000]):
            return f"; {advice}"
    return ""


def validate(schema: type[Schema], table: object, path: Path) -> Schema:
    """Validates a table that was read from `path`, and raises any problem as an InputError."""
    try:
        return schema.model_validate(table)
    except RecursionError as error:
        raise InputError(f"{path}: it is nested too deeply") from error
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from error


def describe(error: pydantic.ValidationError) -> str:
    """Writes the first ten problems of a validation error on one line, each after its key."""
    problems = []
    for problem in error.errors()[:10]:
        key, text = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "literal_error":
            text += f", not {problem['input']!r:.60}"
        problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)

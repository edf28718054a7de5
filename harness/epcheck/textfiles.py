"""Reading the text that people write, with errors that name the file, the place and the cause."""

import difflib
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
_PASTED = {
    r"^\s*```": "remove the code fence",
    r"[\u2018\u2019\u201c-\u201e]": "replace its curly quotes with straight ones",
    r"[\xa0\u2000-\u200d\u202f\u2060\u3000\ufeff]": "it has a no-break or invisible space",
}
_TOML_SLIPS = {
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
    """macOS keeps an accent apart from its letter, which looks the same."""
    return unicodedata.normalize("NFC", name)


ANY_CASE = pydantic.BeforeValidator(_lowered)
"""For a keyword."""
CaseName = Annotated[str, pydantic.AfterValidator(composed)]


class Strict(pydantic.BaseModel):
    """A table in which a misspelt key is an error that names the near one."""

    model_config = pydantic.ConfigDict(frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        unknown = [k for k in table if k not in cls.model_fields] if isinstance(table, dict) else []
        if unknown:
            raise ValueError("; ".join(unknown_name("key", k, cls.model_fields) for k in unknown))
        return table


def unknown_name(what: str, name: str, known: Iterable[str], like: str = "") -> str:
    """`like` is a plainer form of the name, by which the near one is sought."""
    choices = list(known)
    lowered = {choice.lower(): choice for choice in reversed(choices)}
    near = [lowered[n] for n in difflib.get_close_matches(like or name.lower(), lowered, n=1)]
    hint = f"did you mean {near[0]!r}?" if near else f"choose from: {', '.join(choices) or 'none'}"
    return f"unknown {what} {name!r}: {hint}"


def read_bytes(path: Path, limit: int) -> bytes:
    if str(path) == os.devnull:
        return b""
    if (size := size_of_file(path)) > limit:
        raise InputError(f"it has {size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB")
    refuse_lfs_pointer(path)
    return path.read_bytes()


def decode(content: bytes, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that PowerShell writes. Every line ends in a line feed."""
    try:
        return plain_lines(content.decode(json.detect_encoding(content), errors))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"not UTF-8 text (line {line}); save it as UTF-8") from error


def plain_lines(text: str) -> str:
    # Text that was converted twice has two carriage returns a line.
    return re.sub(r"\r\r?\n|\r", "\n", text.lstrip("\ufeff"))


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
        hint = likely_cause(text, str(error), _TOML_SLIPS)
        raise InputError(f"{path}: not valid TOML: {error}{hint}") from error


def likely_cause(text: str, complaint: str, slips: Mapping[str, str]) -> str:
    """What is wrong with the line that a parser names. It isn't quoted: it may hold a secret."""
    lines, found = text.rstrip().split("\n"), re.search(r"line:? (\d+)", complaint)
    line = lines[min(int(found[1]), len(lines)) - 1 if found else -1][:1000]
    causes = (cause for slip, cause in {**_PASTED, **slips}.items() if re.search(slip, line))
    return next((f"; {cause}" for cause in causes), "")


def validate(schema: type[Schema], table: object, path: Path) -> Schema:
    try:
        return schema.model_validate(table)
    except RecursionError as error:
        raise InputError(f"{path}: it is nested too deeply") from error
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from error


def describe(error: pydantic.ValidationError) -> str:
    problems = [
        (
            ".".join(map(str, e["loc"])),
            e["msg"].removeprefix("Value error, ")
            + (f", not {e['input']!r:.60}" if e["type"] == "literal_error" else ""),
        )
        for e in error.errors()[:10]
    ]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)

"""Reading the TOML that people write, with errors that name the file and the key."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from epcheck.errors import InputError

Schema = TypeVar("Schema", bound=pydantic.BaseModel)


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


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    choices = list(known)
    near = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from: {', '.join(choices) or 'none'}"
    return f"unknown {what} {name!r}: {hint}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start})") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error


def validate(schema: type[Schema], table: object, path: Path) -> Schema:
    try:
        return schema.model_validate(table)
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from error


def describe(error: pydantic.ValidationError) -> str:
    problems = [
        (".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, "))
        for e in error.errors()[:10]
    ]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)

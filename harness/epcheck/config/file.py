"""`epcheck.toml`, or `[tool.epcheck]` in pyproject.toml."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

import pydantic

from epcheck.config.case_tables import CaseTable
from epcheck.config.session_options import SessionOptions
from epcheck.config.supports import Supports
from epcheck.errors import InputError
from epcheck.records.targets import Precision
from epcheck.textfiles import (
    ANY_CASE,
    TOML_BYTES,
    CaseName,
    Strict,
    decode,
    read_bytes,
    read_toml,
    unknown_name,
    validate,
)

_PYPROJECT = "pyproject.toml"
_MISSPELT = re.compile(r"(?i)(tools?\.)?ep[-_]?check")
_Scalar = str | bool | int | float
_Text = Annotated[str, pydantic.StringConstraints(min_length=1)]
_GROUPS = ("engine", "key", "seconds", "ms")
_OF_A_STACK = {"stack", "python", "env", "session_options", "precision", "wraps", "build_log"}
_Name = Annotated[str, pydantic.StringConstraints(pattern=r"^\w[\w.+-]*$")]


class TargetTable(Strict):
    provider: str | None = None
    library: str | None = None
    package: str | None = None
    device: pydantic.NonNegativeInt | None = None
    python: str | None = None
    options: dict[str, _Scalar] = {}  # noqa: RUF012
    session_options: SessionOptions = {}  # noqa: RUF012
    env: dict[str, _Scalar] = {}  # noqa: RUF012
    precision: Annotated[Precision, ANY_CASE] | None = None
    dry: bool = False
    explicit_profiles: bool = False
    static_shapes: bool = False
    build_log: str | None = None
    cache_option: _Text | None = None
    cache_glob: _Text | None = None
    cache_options: dict[str, _Scalar] = {}  # noqa: RUF012
    stack: Annotated[list[str], pydantic.Field(min_length=2)] | None = None
    wraps: Annotated[list[str], pydantic.Field(min_length=1)] | None = None
    other_options: list[dict[str, _Scalar]] = []  # noqa: RUF012
    supports: Supports | None = None
    devices: Annotated[list[pydantic.NonNegativeInt], pydantic.Field(min_length=1)] | None = None

    @property
    def defines_target(self) -> bool:
        return bool(self.provider or self.library or self.package or self.stack)

    @pydantic.field_validator("build_log")
    @classmethod
    def _tells_lines_apart(cls, text: str) -> str:
        try:
            pattern = re.compile(text)
        except (re.error, OverflowError) as error:
            raise ValueError(f"not a regular expression: {error}") from error
        if pattern.search(""):
            raise ValueError("it matches even an empty line")
        for group in sorted(pattern.groupindex.keys() - set(_GROUPS)):
            raise ValueError(unknown_name("group", group, _GROUPS))
        return text

    @pydantic.field_validator("cache_glob")
    @classmethod
    def _stays_in_the_folder(cls, glob: str) -> str:
        path = PurePath(glob)
        if path.anchor or not path.parts or ".." in path.parts:
            raise ValueError("give a pattern inside the cache folder, such as '*.blob'")
        if path.name == "**" or any("**" in part and part != "**" for part in path.parts):
            raise ValueError("'**' stands for folders, as in '**/*.blob'")
        return glob

    @pydantic.model_validator(mode="after")
    def _whole_cache(self) -> Self:
        given = self.cache_option or self.cache_glob or self.cache_options
        if given and not (self.cache_option and self.cache_glob):
            raise ValueError(
                "a cache needs both `cache_option`, the option that names its folder, "
                "and `cache_glob`, the engines' files in it"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.library and self.package:
            raise ValueError("give `library` or `package`, not both")
        if self.devices and (self.device is not None or "device_id" in self.options):
            raise ValueError("give `devices` to deal out, or one `device` or device_id, not both")
        for key in sorted(self.model_fields_set - _OF_A_STACK) if self.stack else ():
            raise ValueError(f"a stack has no `{key}`: that belongs in a member's table")
        return self


class _File(Strict):
    targets: dict[_Name, TargetTable] = {}  # noqa: RUF012
    cases: dict[CaseName, CaseTable] = {}  # noqa: RUF012
    free_threaded_python: _Text | None = None


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    targets: dict[str, TargetTable] = field(default_factory=dict)
    cases: dict[str, CaseTable] = field(default_factory=dict)
    free_threaded_python: str | None = None

    def locate(self, relative: str) -> Path:
        # Links stay unresolved: a virtual environment's `python` is one.
        folder = self.path.parent if self.path else Path()
        # Path's own method raises where no user has the name, as in "~$draft.csv".
        return (folder / os.path.expanduser(relative)).absolute()  # noqa: PTH111

    def interpreter(self, python: str) -> str:
        """A bare name is left for PATH to find."""
        bare = os.sep not in python and "/" not in python and not self.locate(python).exists()
        return python if bare else str(self.locate(python))


def load_config(given: Path | None, start: Path) -> Config:
    """The given file, else the nearest one in `start` or above it."""
    for path in [given] if given else _candidates(start):
        table = own_table(path)
        if table is not None:
            file = validate(_File, table, path)
            return Config(path.absolute(), file.targets, file.cases, file.free_threaded_python)
        if given:
            raise InputError(f"{path}: it has no [tool.epcheck] table")
    return Config()


def own_table(path: Path) -> dict[str, Any] | None:
    """The part of a file that is about epcheck. None for a pyproject.toml that has none."""
    table = read_toml(path)
    tools = table.get("tool")
    if isinstance(tools, dict) and "epcheck" in tools:
        for key in sorted(table.keys() & _File.model_fields.keys()):
            raise InputError(f"{path}: `{key}` is outside [tool.epcheck]; write tool.epcheck.{key}")
        return tools["epcheck"]  # type: ignore[no-any-return]
    if path.name.lower() != _PYPROJECT:
        return table
    # Nothing else would tell that these are ignored.
    inner = [f"{k}.{name}" for k, v in table.items() if isinstance(v, dict) for name in v]
    for name in (name for name in (*table, *inner) if _MISSPELT.fullmatch(name)):
        raise InputError(f"{path}: unknown table [{name}]: did you mean [tool.epcheck]?")
    return None


def _candidates(start: Path) -> Iterator[Path]:
    for folder in start, *start.parents:
        # Whatever its letter case, as on Windows and macOS.
        found = [folder / "epcheck.toml"]
        with contextlib.suppress(OSError):
            found += sorted(p for p in folder.iterdir() if p.name.lower() == "epcheck.toml")
        yield from filter(os.path.isfile, found)
        if _mentions_epcheck(folder / _PYPROJECT):
            yield folder / _PYPROJECT


def _mentions_epcheck(pyproject: Path) -> bool:
    """A fault in the file of an unrelated project above stops no run."""
    try:
        text = decode(read_bytes(pyproject, TOML_BYTES), errors="replace")
    except (InputError, OSError):
        return False
    return bool(re.search(r"(?i)ep[-_]?check", text))

"""Finds, reads and validates the configuration: `epcheck.toml`, or `[tool.epcheck]`.

The schema of a `[targets.NAME]` table is here. The others are in `case_tables` and `run_table`.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

import pydantic

from epcheck.config.case_tables import CaseTable, as_list, dotted_keys
from epcheck.config.run_table import RunTable
from epcheck.config.supports import Supports
from epcheck.errors import InputError
from epcheck.options import DEFAULT_OUT
from epcheck.records.messages import CUSTOM_OPS_KEY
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
_BUILD_LOG_GROUPS = ("engine", "key", "seconds", "ms")
_STACK_KEYS = {"stack", "python", "env", "session_options", "precision", "wraps", "build_log"}
_Name = Annotated[str, pydantic.StringConstraints(pattern=r"^\w[\w.+-]*$")]

_RESERVED_SESSION_OPTIONS = {
    "session.record_ep_graph_assignment_info": "epcheck needs it to see where nodes run",
    "session.disable_cpu_ep_fallback": "declare `supports` to make a fallback a failure",
    "ep.context_file_path": "epcheck gives each session a file of its own",
}


class TargetTable(Strict):
    """One `[targets.NAME]` table, as the user wrote it. docs/targets.md describes its keys."""

    provider: str | None = None
    library: str | None = None
    package: str | None = None
    device: pydantic.NonNegativeInt | None = None
    python: str | None = None
    options: dict[str, _Scalar] = {}  # noqa: RUF012
    session_options: dict[str, str] = {}  # noqa: RUF012
    env: dict[str, _Scalar] = {}  # noqa: RUF012
    precision: Annotated[Precision, ANY_CASE] | None = None
    dry: bool = False
    explicit_profiles: bool = False
    static_shapes: bool | None = None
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
        """True if the table defines a target, rather than only adjusting a built-in one."""
        return bool(self.provider or self.library or self.package or self.stack)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_custom_op_libraries(cls, table: Any) -> Any:
        if isinstance(table, dict) and CUSTOM_OPS_KEY in table:
            raise ValueError(f"`{CUSTOM_OPS_KEY}` is for the whole run: put it above every table")
        return table

    @pydantic.field_validator("session_options", mode="before")
    @classmethod
    def _session_options_as_text(cls, table: object) -> object:
        entries = dotted_keys(table)
        if not isinstance(entries, dict):
            return table
        for key, value in entries.items():
            if isinstance(value, int | float):  # ONNX Runtime's switches know only 1 and 0
                entries[key] = str(int(value) if isinstance(value, bool) else value)
        return {key: value for key, value in entries.items() if value != {}}

    @pydantic.field_validator("session_options")
    @classmethod
    def _check_session_options(cls, entries: dict[str, str]) -> dict[str, str]:
        for key in entries:
            if key in _RESERVED_SESSION_OPTIONS:
                raise ValueError(f"leave out {key}: {_RESERVED_SESSION_OPTIONS[key]}")
            if "." not in key:  # such as intra_op_num_threads, which would be ignored
                raise ValueError(f"{key!r} is no configuration entry, such as ep.context_enable")
        return entries

    @pydantic.field_validator("build_log")
    @classmethod
    def _check_build_log(cls, text: str) -> str:
        try:
            pattern = re.compile(text)
        except (re.error, OverflowError) as error:
            raise ValueError(f"not a regular expression: {error}") from error
        if pattern.search(""):
            raise ValueError("it matches even an empty line")
        if unknown := pattern.groupindex.keys() - set(_BUILD_LOG_GROUPS):
            raise ValueError(unknown_name("group", min(unknown), _BUILD_LOG_GROUPS))
        return text

    @pydantic.field_validator("cache_glob")
    @classmethod
    def _check_cache_glob(cls, glob: str) -> str:
        path = PurePath(glob)
        if path.anchor or not path.parts or ".." in path.parts:
            raise ValueError("give a pattern inside the cache folder, such as '*.blob'")
        if path.name == "**" or any("**" in part and part != "**" for part in path.parts):
            raise ValueError("'**' stands for folders, as in '**/*.blob'")
        return glob

    @pydantic.model_validator(mode="after")
    def _check_cache_keys(self) -> Self:
        given = self.cache_option or self.cache_glob or self.cache_options
        if given and not (self.cache_option and self.cache_glob):
            raise ValueError(
                "a cache needs both `cache_option`, the option that names its folder, "
                "and `cache_glob`, the engines' files in it"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_exclusive_keys(self) -> Self:
        if self.library and self.package:
            raise ValueError("give `library` or `package`, not both")
        if self.devices and (self.device is not None or "device_id" in self.options):
            raise ValueError("give `devices` to deal out, or one `device` or device_id, not both")
        if self.stack and (extra := self.model_fields_set - _STACK_KEYS):
            raise ValueError(f"a stack has no `{min(extra)}`: that belongs in a member's table")
        return self


class _File(Strict):
    """The top level of the configuration."""

    run: RunTable | None = None
    targets: dict[_Name, TargetTable] = {}  # noqa: RUF012
    cases: dict[CaseName, CaseTable] = {}  # noqa: RUF012
    free_threaded_python: _Text | None = None
    custom_op_libraries: Annotated[list[_Text], pydantic.BeforeValidator(as_list)] = []  # noqa: RUF012

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _refuse_keys_of_run(cls, table: Any, validate: Any) -> Any:
        for key, value in table.items() if isinstance(table, dict) else ():
            is_list_of_targets = key == "targets" and isinstance(value, list | str)
            if is_list_of_targets or (key != "targets" and key in RunTable.model_fields):
                raise ValueError(f"`{key} = ...` goes in the [run] table")
        return validate(table)


@dataclass(frozen=True)
class Config:
    """The validated configuration, and the file that it came from, if there is one."""

    path: Path | None = None
    targets: dict[str, TargetTable] = field(default_factory=dict)
    cases: dict[str, CaseTable] = field(default_factory=dict)
    free_threaded_python: str | None = None
    custom_op_libraries: tuple[str, ...] = ()
    """The libraries' absolute paths."""
    run: dict[str, Any] = field(default_factory=dict)
    """The keys that the `[run]` table sets."""

    def covers(self, model: Path) -> bool:
        """True if a model is one of `run.paths` or lies under one, or if there is no such key."""
        if "paths" not in self.run:
            return True
        return any(
            Path(spelling(model)).is_relative_to(spelling(self.locate(path)))
            for path in self.run["paths"]
            for spelling in (os.path.abspath, os.path.realpath)
        )

    def locate(self, relative: str) -> Path:
        """Makes a path absolute that the user wrote relative to the configuration file."""
        # Links stay unresolved: a virtual environment's `python` is one.
        folder = self.path.parent if self.path else Path()
        # Path.expanduser raises where no user has the name, as in "~$draft.csv".
        return (folder / os.path.expanduser(relative)).absolute()  # noqa: PTH111

    def interpreter(self, python: str) -> str:
        """Resolves the path of a Python interpreter. A bare name is left for PATH to find."""
        bare = os.sep not in python and "/" not in python and not self.locate(python).exists()
        return python if bare else str(self.locate(python))


def load_config(given: str | Path | None, start: Path) -> Config:
    """Reads the given file, else the nearest one in `start` or above it, else returns defaults."""
    path, table = find_config(given, start)
    if path is None:
        return Config()
    file = validate(_File, table, path)
    config = Config(path.absolute(), file.targets, file.cases, file.free_threaded_python)
    libraries = (str(config.locate(library)) for library in file.custom_op_libraries)
    run = {key: value for key, value in file.run or () if value is not None}
    return replace(config, custom_op_libraries=tuple(dict.fromkeys(libraries)), run=run)


def find_config(given: str | Path | None, start: Path) -> tuple[Path | None, Any]:
    """Finds the configuration's file, and returns it with its table, which is not yet validated."""
    for path in [Path(given)] if given else _candidate_files(start):
        table = _epcheck_table(path)
        pyproject = path.parent / _PYPROJECT
        # An empty epcheck.toml gives way to a table beside it.
        may_give_way = table == {} and not given and _mentions_epcheck(pyproject)
        if may_give_way and (beside := _epcheck_table(pyproject)):
            return pyproject, beside
        if table is not None:
            return path, table
        if given:
            raise InputError(f"{path}: it has no [tool.epcheck] table")
    return None, {}


def configured_out(given: str | Path | None, start: Path) -> Path | None:
    """The output folder of a configuration with a `[run]` table, even if another key is wrong."""
    path, table = find_config(given, start)
    run = table.get("run") if isinstance(table, dict) else None
    if not (run and isinstance(run, dict)):
        return None
    out = run.get("out", DEFAULT_OUT)
    if not (out and isinstance(out, str)):
        raise InputError(f"{path}: run.out: expected a folder's name, in quotes")
    return Config(path).locate(out)


def _epcheck_table(path: Path) -> dict[str, Any] | None:
    """Reads the part of a file that is about epcheck. None for a pyproject.toml with none."""
    table = read_toml(path)
    tools = table.get("tool")
    if isinstance(tools, dict) and "epcheck" in tools:
        if outside := table.keys() & _File.model_fields.keys():
            key = min(outside)
            raise InputError(f"{path}: `{key}` is outside [tool.epcheck]; write tool.epcheck.{key}")
        return tools["epcheck"]  # type: ignore[no-any-return]
    if path.name.lower() != _PYPROJECT:
        return table
    # A misspelt table would be ignored silently.
    inner = [f"{k}.{name}" for k, v in table.items() if isinstance(v, dict) for name in v]
    for name in (*table, *inner):
        if _MISSPELT.fullmatch(name):
            raise InputError(f"{path}: unknown table [{name}]: did you mean [tool.epcheck]?")
    return None


def _candidate_files(start: Path) -> Iterator[Path]:
    """Yields the files that may hold the configuration, the nearest first."""
    for folder in start, *start.parents:
        # The name may have any letter case, as on Windows and macOS.
        paths = [folder / "epcheck.toml"]
        with contextlib.suppress(OSError):
            paths += sorted(p for p in folder.iterdir() if p.name.lower() == "epcheck.toml")
        yield from filter(os.path.isfile, paths)
        if _mentions_epcheck(folder / _PYPROJECT):
            yield folder / _PYPROJECT


def _mentions_epcheck(pyproject: Path) -> bool:
    """True if the file's text mentions epcheck.

    Other files aren't parsed, so a broken one of an unrelated project can't stop a run.
    """
    try:
        text = decode(read_bytes(pyproject, TOML_BYTES), errors="replace")
    except (InputError, OSError):
        return False
    return bool(re.search(r"(?i)ep[-_]?check", text))

"""`epcheck.toml`, or `[tool.epcheck]` in pyproject.toml."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from epcheck.errors import InputError
from epcheck.records.targets import Precision
from epcheck.textfiles import Strict, read_toml, validate

_Scalar = str | bool | int | float
_Name = Annotated[str, pydantic.StringConstraints(pattern=r"^\w[\w.+-]*$")]


class TargetTable(Strict):
    provider: str | None = None
    library: str | None = None
    package: str | None = None
    device: pydantic.NonNegativeInt | None = None
    python: str | None = None
    options: dict[str, _Scalar] = {}  # noqa: RUF012
    env: dict[str, _Scalar] = {}  # noqa: RUF012
    precision: Precision | None = None
    dry: bool = False
    explicit_profiles: bool = False

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.library and self.package:
            raise ValueError("give `library` or `package`, not both")
        return self


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _undotted(table: object) -> object:
    """TOML reads the name in `input.1 = 0` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, object] = {}
    for key, value in table.items():
        inner = _undotted(value)
        if isinstance(inner, dict) and inner:
            flat |= {f"{key}.{rest}": each for rest, each in inner.items()}
        else:
            flat[key] = value
    return flat


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _sizes(value: object) -> object:
    return value.split(",") if isinstance(value, str) else _listed(value)  # as --dim has them


_Number = pydantic.BeforeValidator(_no_flag)
_Some = pydantic.Field(min_length=1)
_Bound = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False), _Number]
_Size = Annotated[int, pydantic.Field(ge=0), _Number]
_Sizes = Annotated[list[_Size], _Some, pydantic.BeforeValidator(_sizes)]


class ToleranceTable(Strict):
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True)] = ""
    rtol: _Bound | None = None
    atol: _Bound | None = None
    targets: Annotated[list[str], _Some, pydantic.BeforeValidator(_listed)] | None = None

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if self.rtol is None and self.atol is None:
            raise ValueError("give `rtol`, `atol` or both")
        if not self.reason:
            raise ValueError("give the `reason` why the derived tolerance won't do")
        return self


class CaseTable(Strict):
    inputs: Annotated[dict[str, Any] | str, pydantic.BeforeValidator(_undotted)] = {}  # noqa: RUF012
    dims: Annotated[dict[str, _Sizes], pydantic.BeforeValidator(_undotted)] = {}  # noqa: RUF012
    tolerance: Annotated[list[ToleranceTable], pydantic.BeforeValidator(_listed)] = []  # noqa: RUF012

    @pydantic.model_validator(mode="before")
    @classmethod
    def _likely_slips(cls, table: Any) -> Any:
        if isinstance(table, dict):
            for key in sorted(table.keys() & ToleranceTable.model_fields.keys()):
                raise ValueError(f"`{key}` goes in `tolerance = {{ ... }}`")
            if not isinstance(table.get("inputs", ""), dict | str):
                raise ValueError("inputs: expected a table of names, or the path of an .npz file")
        return table


class _File(Strict):
    targets: dict[_Name, TargetTable] = {}  # noqa: RUF012
    cases: dict[str, CaseTable] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    targets: dict[str, TargetTable] = field(default_factory=dict)
    cases: dict[str, CaseTable] = field(default_factory=dict)

    def locate(self, relative: str) -> Path:
        # Links stay unresolved: a virtual environment's `python` is one.
        folder = self.path.parent if self.path else Path()
        return (folder / Path(relative).expanduser()).absolute()

    def interpreter(self, python: str) -> str:
        """A bare name is left for PATH to find."""
        bare = os.sep not in python and "/" not in python and not self.locate(python).exists()
        return python if bare else str(self.locate(python))


def load_config(given: Path | None, start: Path) -> Config:
    """The given file, else the nearest one in `start` or above it."""
    candidates = (
        [given]
        if given
        else [
            path
            for folder in (start, *start.parents)
            for path in (folder / "epcheck.toml", folder / "pyproject.toml")
            if path.is_file()
        ]
    )
    for path in candidates:
        table = read_toml(path)
        tools = table.get("tool")
        if isinstance(tools, dict) and "epcheck" in tools:
            table = tools["epcheck"]
        elif path.name == "pyproject.toml":
            if given:
                raise InputError(f"{path}: it has no [tool.epcheck] table")
            continue
        file = validate(_File, table, path)
        return Config(path.absolute(), file.targets, file.cases)
    return Config()

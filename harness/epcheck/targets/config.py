"""`epcheck.toml`, or `[tool.epcheck]` in pyproject.toml."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

import pydantic

from epcheck.errors import InputError
from epcheck.records.targets import Precision
from epcheck.targets.case_tables import CaseTable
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

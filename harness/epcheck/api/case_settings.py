"""What the `[cases."NAME"]` tables of the configuration say about a case."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from epcheck.corpus import given
from epcheck.corpus.dims import in_step
from epcheck.corpus.profile_syntax import KEYS, Profiles, joined, parse
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.records.overrides import Override
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.targets.case_tables import ANY_TARGET, CaseTable
from epcheck.targets.catalogue import named
from epcheck.targets.config import Config


@dataclass(frozen=True)
class CaseSettings:
    """One table. Its files aren't opened until a case needs them."""

    pattern: str
    table: CaseTable
    config: Config
    overrides: tuple[tuple[tuple[str, ...], Override], ...]
    """Each with the targets that it is limited to, if any."""
    budgets: dict[str, dict[str, int]]
    """By check, then by target."""
    profiles: Profiles | None

    @property
    def origin(self) -> str:
        return _origin(self.config, self.pattern)

    @property
    def shape_log(self) -> Path | None:
        return self.config.locate(self.table.shape_log) if self.table.shape_log else None

    def is_about(self, case: str, path: Path | None) -> bool:
        """An id gains folders when it clashes with another, so the end of the path counts too."""
        pattern = self.pattern.replace("\\", "/").removeprefix("./").removesuffix("/")
        names = [case]
        if path:
            bare = path if path.is_dir() else path.with_suffix("")
            names += ["/".join(p.parts[-pattern.count("/") - 1 :]) for p in (bare, path)]
        expression = ".*".join(map(re.escape, pattern.split("*")))
        return any(re.fullmatch(expression, name) for name in names)

    def budget(self, check: str, target: str) -> int | None:
        """A dry twin has its real target's, unless it has one of its own."""
        budgets = self.budgets.get(check, {})
        names = target, target.removesuffix(DRY_SUFFIX), ANY_TARGET
        return next((budgets[name] for name in names if name in budgets), None)

    def inputs(self) -> dict[str, given.Given]:
        origin, locate = f"{self.origin}.inputs", self.config.locate
        if isinstance(self.table.inputs, str):
            return given.all_in(locate(self.table.inputs), origin)
        entries = self.table.inputs.items()
        return {name: given.one(value, f"{origin}.{name}", locate) for name, value in entries}


def read_case_settings(config: Config, specs: dict[str, TargetSpec]) -> tuple[CaseSettings, ...]:
    tables = []
    for pattern, table in config.cases.items():
        with blaming(f"{_origin(config, pattern)}.tolerance"):
            overrides = tuple(
                (
                    tuple(named(name, specs).name for name in entry.targets or ()),
                    Override(entry.reason, entry.rtol or 0.0, entry.atol or 0.0),
                )
                for entry in table.tolerance
            )
        _check_steps(table.dims, f"{_origin(config, pattern)}.dims")
        budgets = {}
        for check, written in ("memcpy", table.max_memcpy), ("rebuilds", table.max_rebuilds):
            with blaming(f"{_origin(config, pattern)}.max_{check}"):
                budgets[check] = {_target(name, specs): n for name, n in (written or {}).items()}
        texts = [joined(getattr(table, key)) for key in KEYS]
        profiles = parse(texts, KEYS, _origin(config, pattern))
        tables.append(CaseSettings(pattern, table, config, overrides, budgets, profiles))
    return tuple(tables)


def _target(name: str, specs: dict[str, TargetSpec]) -> str:
    return name if name == ANY_TARGET else named(name, specs).name


def _origin(config: Config, pattern: str) -> str:
    return f'{config.path}: cases."{pattern}"'


def _check_steps(dims: Mapping[str, list[int]], origin: str) -> None:
    try:
        in_step(dims)
    except InputError as error:
        raise InputError(f"{origin}: {str(error).removeprefix('--dim ')}") from error

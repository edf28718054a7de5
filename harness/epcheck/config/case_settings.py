"""Interprets the `[cases."NAME"]` tables of the configuration file.

A table gives the matching models inputs, sizes, profiles, tolerances and budgets.
"""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from epcheck.config.case_tables import ANY_TARGET, CaseTable
from epcheck.config.file import Config
from epcheck.config.run_table import MODEL_KEYS
from epcheck.config.targets import named
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs.given import UserInput, inputs_in_file, parse_input
from epcheck.loading.discover import Case, models_under, shipped_cases, without_suffix
from epcheck.model.dims import in_step
from epcheck.model.profile_syntax import KEYS, Profiles, comma_joined, parse
from epcheck.model.types import Model
from epcheck.records.overrides import Override
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.shipped import MODELS
from epcheck.suites import suite_case
from epcheck.suites.scopes import suite_of
from epcheck.textfiles import unknown_name

_LEAST_SIMILARITY = 0.8


@dataclass(frozen=True)
class CaseSettings:
    """One `[cases]` table, with its targets resolved. Its files are opened only when needed."""

    pattern: str | None
    """None for the sizes and budgets of the `[run]` table."""
    table: CaseTable
    config: Config
    overrides: tuple[tuple[tuple[str, ...], Override], ...]
    """The tolerance overrides, each with the targets that it is limited to, if any."""
    budgets: dict[str, dict[str, int]]
    """The budgets by check, then by target."""
    profiles: Profiles | None

    @property
    def origin(self) -> str:
        """The file and the table, for messages."""
        return _origin(self.config, self.pattern)

    @property
    def shape_log(self) -> Path | None:
        return self.config.locate(self.table.shape_log) if self.table.shape_log else None

    def matches(self, case: str, path: Path | None) -> bool:
        """True if the pattern fits the case's id, or the end of its path with or without suffix."""
        if self.pattern is None:
            return path is not None and not path.is_relative_to(MODELS) and self.config.covers(path)
        pattern = self.pattern.replace("\\", "/").removeprefix("./").removesuffix("/")
        names = [case]
        if path:
            depth = pattern.count("/") + 1
            names += ["/".join(each.parts[-depth:]) for each in (without_suffix(path), path)]
        expression = ".*".join(map(re.escape, pattern.split("*")))
        return any(re.fullmatch(expression, name) for name in names)

    def budget(self, check: str, target: str) -> int | None:
        """The table's budget for a target. A dry twin falls back on its real target's."""
        budgets = self.budgets.get(check, {})
        names = target, target.removesuffix(DRY_SUFFIX), ANY_TARGET
        return next((budgets[name] for name in names if name in budgets), None)

    def dims_for(self, model: Model) -> dict[str, tuple[int, ...]]:
        """The table's sizes for a model. Those of `[run]` may be for its other models."""
        unknown = self.table.dims.keys() - set(model.dims)
        if unknown and self.pattern is not None:
            problem = unknown_name("dimension", min(unknown), model.dims)
            raise InputError(f"{model.name}: {self.origin}.dims: {problem}")
        return {name: tuple(s) for name, s in self.table.dims.items() if name not in unknown}

    def inputs(self) -> dict[str, UserInput]:
        origin, locate = f"{self.origin}.inputs", self.config.locate
        if isinstance(self.table.inputs, str):
            return inputs_in_file(locate(self.table.inputs), origin)
        entries = self.table.inputs.items()
        return {name: parse_input(value, f"{origin}.{name}", locate) for name, value in entries}


def read_case_settings(config: Config, specs: dict[str, TargetSpec]) -> tuple[CaseSettings, ...]:
    """Checks each table's target names, sizes and profiles, in the order of the file."""
    tables = []
    written_tables: list[tuple[str | None, CaseTable]] = [*config.cases.items()]
    if of_run := {key: config.run[key] for key in MODEL_KEYS if key in config.run}:
        written_tables.insert(0, (None, CaseTable(**of_run)))
    for pattern, table in written_tables:
        origin = _origin(config, pattern)
        overrides = []
        with blaming(f"{origin}.tolerance"):
            for entry in table.tolerance:
                targets = tuple(named(name, specs).name for name in entry.targets or ())
                override = Override(entry.reason, entry.rtol or 0.0, entry.atol or 0.0)
                overrides.append((targets, override))
        try:
            in_step(table.dims)
        except InputError as error:
            raise InputError(f"{origin}.dims: {str(error).removeprefix('--dim ')}") from error
        budgets = {}
        for check, written in ("memcpy", table.max_memcpy), ("rebuilds", table.max_rebuilds):
            with blaming(f"{origin}.max_{check}"):
                budgets[check] = {
                    _target_name(name, specs): n for name, n in (written or {}).items()
                }
        profiles = parse([comma_joined(getattr(table, key)) for key in KEYS], KEYS, origin)
        tables.append(CaseSettings(pattern, table, config, tuple(overrides), budgets, profiles))
    return tuple(tables)


def refuse_idle_tables(tables: Sequence[CaseSettings], cases: Sequence[Case]) -> None:
    """Refuses a table that matches no model, since its budgets would silently go unused.

    A run may leave a table's models out, so those are also sought among the shipped cases, under
    the configuration's folder, and beside the run's own models.
    """
    tables = [table for table in tables if table.pattern is not None]
    unmatched = [t for t in tables if not any(t.matches(case.id, case.path) for case in cases)]
    unmatched = [table for table in unmatched if not _may_be_shipped(table)]
    if not unmatched:
        return
    user_cases = [case for case in cases if not case.shipped]
    root = unmatched[0].config.locate("")
    beside = {case.path.parent for case in user_cases if not case.path.is_relative_to(root)}
    others = [path for folder in (root, *beside) for path in models_under(folder)]
    names = sorted({without_suffix(case.path).name for case in cases})
    for table in unmatched:
        if any(table.matches(path.as_posix(), path) for path in others):
            continue
        near = difflib.get_close_matches(table.pattern or "", names, n=1, cutoff=_LEAST_SIMILARITY)
        # A job that runs only suites need not have the user's models at hand.
        if user_cases or near:
            hint = f"did you mean {near[0]!r}?" if near else "correct its name, or remove it"
            raise InputError(f"{table.origin} matches no model: {hint}")


def _may_be_shipped(table: CaseSettings) -> bool:
    """True if the table may match a shipped model or a suite's case, in this run or not."""
    if table.pattern and suite_of(table.pattern):
        return "*" in table.pattern or suite_case(table.pattern) is not None
    return any(table.matches(case.id, case.path) for case in shipped_cases())


def _target_name(name: str, specs: dict[str, TargetSpec]) -> str:
    return name if name == ANY_TARGET else named(name, specs).name


def _origin(config: Config, pattern: str | None) -> str:
    return f"{config.path}: run" if pattern is None else f'{config.path}: cases."{pattern}"'

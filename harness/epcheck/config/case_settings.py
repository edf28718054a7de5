"""What the `[cases."NAME"]` tables of the configuration say about a case."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from epcheck.config.case_tables import ANY_TARGET, CaseTable
from epcheck.config.file import Config
from epcheck.config.targets import named
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.inputs import given
from epcheck.loading.discover import Case, models_under, shipped_cases, without_suffix
from epcheck.model.dims import in_step
from epcheck.model.profile_syntax import KEYS, Profiles, joined, parse
from epcheck.records.overrides import Override
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.suites import suite_case
from epcheck.suites.scopes import suite_of

_NEAR = 0.8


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
        """The name may be the case's id, or the end of its path with or without the suffix."""
        pattern = self.pattern.replace("\\", "/").removeprefix("./").removesuffix("/")
        names = [case]
        if path:
            depth = pattern.count("/") + 1
            names += ["/".join(each.parts[-depth:]) for each in (without_suffix(path), path)]
        expression = ".*".join(map(re.escape, pattern.split("*")))
        return any(re.fullmatch(expression, name) for name in names)

    def budget(self, check: str, target: str) -> int | None:
        """A dry twin has its real target's, unless it has one of its own."""
        budgets = self.budgets.get(check, {})
        names = target, target.removesuffix(DRY_SUFFIX), ANY_TARGET
        return next((budgets[name] for name in names if name in budgets), None)

    def inputs(self) -> dict[str, given.UserInput]:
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


def refuse_idle_tables(tables: Sequence[CaseSettings], cases: Sequence[Case]) -> None:
    """A table that is about no model at all would leave its budgets and inputs unused, unseen.

    A run may leave a table's models out, so those are also sought among the shipped cases, under
    the configuration's folder, and beside the run's own models.
    """
    idle = [t for t in tables if not any(t.is_about(case.id, case.path) for case in cases)]
    idle = [table for table in idle if not _may_be_shipped(table)]
    if not idle:
        return
    own = [case for case in cases if not case.shipped]
    root = idle[0].config.locate("")
    beside = {case.path.parent for case in own if not case.path.is_relative_to(root)}
    others = [path for folder in (root, *beside) for path in models_under(folder)]
    names = sorted({without_suffix(case.path).name for case in cases})
    for table in idle:
        if any(table.is_about(path.as_posix(), path) for path in others):
            continue
        near = difflib.get_close_matches(table.pattern, names, n=1, cutoff=_NEAR)
        # A job that runs only suites need not have the user's models at hand.
        if own or near:
            hint = f"did you mean {near[0]!r}?" if near else "correct its name, or remove it"
            raise InputError(f"{table.origin} matches no model: {hint}")


def _may_be_shipped(table: CaseSettings) -> bool:
    if suite_of(table.pattern):
        return "*" in table.pattern or suite_case(table.pattern) is not None
    return any(table.is_about(case.id, case.path) for case in shipped_cases())


def _target(name: str, specs: dict[str, TargetSpec]) -> str:
    return name if name == ANY_TARGET else named(name, specs).name


def _origin(config: Config, pattern: str) -> str:
    return f'{config.path}: cases."{pattern}"'


def _check_steps(dims: Mapping[str, list[int]], origin: str) -> None:
    try:
        in_step(dims)
    except InputError as error:
        raise InputError(f"{origin}: {str(error).removeprefix('--dim ')}") from error

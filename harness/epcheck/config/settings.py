"""Combines a run's flags and its configuration file into `Settings`, which are checked early."""

import functools
import math
import shutil
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from epcheck.checks.registry import CHECKS
from epcheck.config.case_ids import complete_folders, project_folder, with_ids
from epcheck.config.case_settings import CaseSettings, read_case_settings
from epcheck.config.case_tables import ANY_TARGET
from epcheck.config.file import Config, load_config
from epcheck.config.targets import catalogue, named
from epcheck.errors import InputError
from epcheck.execution.record_builder import Timeouts
from epcheck.files import blaming
from epcheck.inputs.given import UserInput, parse_inputs
from epcheck.loading import limits
from epcheck.loading.discover import Case, discover, shipped_cases
from epcheck.model.dims import parse_dims
from epcheck.model.profile_syntax import FLAGS, Profiles, comma_joined, parse
from epcheck.option_values import finite_seconds, positive_seconds, whole_number, yes_or_no
from epcheck.processes import memory
from epcheck.records.overrides import Override
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.suites import GENERATED, refuse_idle_options, suite_cases
from epcheck.textfiles import unknown_name

SUITES = ("core", *GENERATED)
VENDOR = "vendor"
"""The value of `--suite` that stands for all suites."""
_MAX_THREADS = 4096
_DEFAULT_CHECKS = "default"
"""The value of `--check` that stands for the checks that would run without the flag."""
# The other shipped models are a few nodes that show a copy or a subgraph.
_TIMED_MODELS = ("convnet", "decoder_step", "detector", "int4_decoder", "mlp", "transformer")


@dataclass(frozen=True)
class Settings:
    """Everything that a run was asked to do."""

    config: Config
    project: Path
    """The folder that the ids of the user's models start from."""
    folders: tuple[str, ...]
    """The folders of which the run has every model, each as the prefix of its models' ids."""
    specs: dict[str, TargetSpec]
    """Every target that could be named."""
    targets: tuple[str, ...]
    """The targets that `--target` names. Empty for the default ones."""
    checks: tuple[str, ...]
    """The checks that `--check` names. Empty for the default ones."""
    suites: tuple[str, ...]
    cases: tuple[Case, ...]
    dims: dict[str, tuple[int, ...]]
    max_memcpy: int | None
    max_rebuilds: int | None
    timeouts: Timeouts
    inputs: dict[str, UserInput]
    """The inputs that `--input` gives."""
    case_tables: tuple[CaseSettings, ...]
    cases_named: bool
    """False under plain pytest with no path or suite, where the tests bring their own models."""
    profiles: Profiles | None = None
    """The profiles that `--min-shapes`, `--opt-shapes` and `--max-shapes` give."""
    shape_log: Path | None = None
    verify_advice: bool = True
    free_threaded_python: str | None = None
    race_seed: int = 0
    extra_checks: tuple[str, ...] = ()
    """The checks that are named beside `--check default`, in which case `checks` is empty."""
    latency_seconds: float = 1.0
    threads: int = 0
    """The intra-op threads of a timed session; 0 is ONNX Runtime's own choice."""
    layers: bool = False
    """True if parity is to give each layer's error, also where nothing is wrong."""
    original: Path | None = None
    """The float model that the run's one model was quantized from."""
    vendor: bool = False
    """True under `--suite vendor`, which doesn't judge the generated cases that are declined."""

    @property
    def with_core(self) -> bool:
        """True if the shipped models and the shipped test files are to run."""
        return "core" in self.suites

    def cases_for(self, check: str) -> tuple[Case, ...]:
        """The cases that get a check. A generated suite gets its own, unless others are named."""
        if check == "latency":
            return tuple(case for case in self.cases if _is_worth_timing(case))
        if self.checks or check in self.extra_checks or CHECKS[check].runs_on == "every_case":
            return self.cases
        return tuple(case for case in self.cases if case.suite in (None, *CHECKS[check].suites))

    @functools.cached_property
    def _paths(self) -> dict[str, Path]:
        return {case.id: case.path for case in self.cases if case.suite is None}

    def tables_for(self, case: str) -> list[CaseSettings]:
        """The `[cases]` tables that match a case, in the file's order. A later table wins."""
        if not self.case_tables:
            return []
        path = self._paths.get(case)
        return [table for table in self.case_tables if table.matches(case, path)]

    def override_for(self, case: str, target: str) -> Override | None:
        """The tolerance that the configuration sets for a case on a target, if any."""
        for table in reversed(self.tables_for(case)):
            for targets, override in reversed(table.overrides):
                if not targets or target in targets:
                    return override
        return None

    def budget_for(self, check: str, case: str, target: str) -> int | None:
        """A check's budget: the flag's, else that of the last table that has one for the target."""
        if (flag := self.budget_flag(check)) is not None:
            return flag
        budgets = (table.budget(check, target) for table in reversed(self.tables_for(case)))
        return next((budget for budget in budgets if budget is not None), None)

    def budget_flag(self, check: str) -> int | None:
        return {"memcpy": self.max_memcpy, "rebuilds": self.max_rebuilds}[check]

    def asked(self) -> dict[str, Any]:
        """The settings that results.json records, so that none goes unchecked unnoticed."""
        asked = {
            "budgets": self._configured_budgets(),
            "folders": list(self.folders),
            "profiles": self.profiles is not None,
        }
        return {key: value for key, value in asked.items() if value}

    def _configured_budgets(self) -> list[dict[str, Any]]:
        """The tables' budgets that this run ought to measure, each with its targets."""
        if not (self.cases_named and self.case_tables):
            return []
        selected = {ANY_TARGET, *self.targets, *(t.removesuffix(DRY_SUFFIX) for t in self.targets)}
        checks = [check for check in ("memcpy", "rebuilds") if check in (self.checks or CHECKS)]
        checks = [check for check in checks if self.budget_flag(check) is None]
        budgets = []
        for case in self.cases:
            if case.suite and not self.checks:
                continue
            tables = self.tables_for(case.id)
            for check in checks:
                names = {name for table in tables for name in table.budgets[check]}
                if targets := sorted(names & selected if self.targets else names):
                    budgets.append({"case": case.id, "check": check, "targets": targets})
        return budgets


def _is_worth_timing(case: Case) -> bool:
    return case.id in _TIMED_MODELS or case.suite is not None or not case.shipped


def read_settings(given: Mapping[str, Any], folder: Path) -> Settings:
    """Checks the options, reads the configuration at or above `folder`, and finds the cases.

    `given` holds the options as typed, by their names on the command line.
    """
    config = load_config(given.get("config"), folder)
    specs = catalogue(config, given.get("slot"))
    paths = [Path(path) for path in given.get("path") or ()]
    typed_suites = given.get("suite") or (() if paths else ["core"])
    named_suites = checked_names("suite", typed_suites)
    suites = SUITES if VENDOR in named_suites else named_suites
    run = positive_seconds(given, "timeout")
    build = positive_seconds(given, "build-timeout") or run
    memory.worker_limit()  # refuses a bad limit now, not when the first worker starts
    checks = checked_names("check", given.get("check") or ())
    project = project_folder(folder, config)
    cases = _find_cases(paths, suites, given, project)
    if VENDOR in named_suites:
        cases = _interleaved(cases, given)
    return Settings(
        config=config,
        project=project,
        folders=tuple(complete_folders(paths, cases, project)),
        specs=specs,
        targets=tuple(dict.fromkeys(named(n, specs).name for n in given.get("target") or ())),
        checks=() if _DEFAULT_CHECKS in checks else checks,
        extra_checks=checks if _DEFAULT_CHECKS in checks else (),
        suites=suites,
        vendor=VENDOR in named_suites,
        cases=cases,
        dims=_read_dims(given),
        max_memcpy=whole_number(given, "max-memcpy"),
        max_rebuilds=whole_number(given, "max-rebuilds"),
        timeouts=Timeouts(
            run or Timeouts.run,
            build or Timeouts.build,
            run or Timeouts.evaluation,
            build or Timeouts.suite_build,
        ),
        inputs=parse_inputs(given.get("input") or ()),
        case_tables=read_case_settings(config, specs),
        cases_named=bool(paths or given.get("suite")),
        profiles=parse([comma_joined(given.get(flag[2:])) for flag in FLAGS], FLAGS),
        shape_log=Path(given["shape-log"]) if "shape-log" in given else None,
        verify_advice=yes_or_no(given, "verify-advice"),
        free_threaded_python=_free_threaded_python(given, config),
        race_seed=whole_number(given, "race-seed") or 0,
        latency_seconds=finite_seconds(given, "latency-time") or Settings.latency_seconds,
        threads=whole_number(given, "threads", _MAX_THREADS) or 0,
        layers="layers" in given or "original" in given,
        original=_original(given, cases),
    )


def _original(given: Mapping[str, Any], cases: Sequence[Case]) -> Path | None:
    if "original" not in given:
        return None
    if len(cases) != 1:
        raise InputError(f"--original belongs to one model, but the run has {len(cases)}")
    with blaming("--original"):
        originals = discover([Path(given["original"])])
        if len(originals) != 1:
            raise InputError(f"{given['original']} holds {len(originals)} models; name one")
    return originals[0].path


def _read_dims(given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    dims = parse_dims(given.get("dim") or ())
    for name, sizes in dims.items():
        with blaming(f"--dim {name}"):
            limits.check_sizes(sizes)
    return dims


def _free_threaded_python(given: Mapping[str, Any], config: Config) -> str | None:
    if (typed := given.get("free-threaded-python")) is None:
        configured = config.free_threaded_python
        return configured and config.interpreter(configured)
    if not (path := shutil.which(Config().interpreter(typed))):
        raise InputError(f"--free-threaded-python: there is no interpreter at {typed!r}")
    return path


def _find_cases(
    paths: Sequence[Path], suites: Sequence[str], given: Mapping[str, Any], project: Path
) -> tuple[Case, ...]:
    """The cases of the suites, then the user's models."""
    refuse_idle_options(given, suites)
    shipped = shipped_cases() if "core" in suites else []
    for suite in suites:
        if suite in GENERATED:
            shipped += suite_cases(suite, given)
    # A pytest-xdist worker on another host has the models elsewhere, so it receives their ids.
    ids = given.get("ids", {})
    user_cases = with_ids(discover(paths), project)
    return (*shipped, *(replace(case, id=ids.get(str(case.path), case.id)) for case in user_cases))


def _interleaved(cases: Sequence[Case], given: Mapping[str, Any]) -> tuple[Case, ...]:
    """Mixes the generated suites in a fixed order, so that the run's pace tells the time left."""

    def position(case: Case) -> float:
        if f"{case.suite}-time" in given:  # such a suite comes last, to have its time to itself
            return math.inf
        return zlib.crc32(case.id.encode()) if case.suite else -1

    return tuple(sorted(cases, key=position))


def checked_names(what: str, given: Sequence[str]) -> tuple[str, ...]:
    """Returns the distinct values of `--suite` or `--check` in lower case, or refuses one."""
    known = (*SUITES, VENDOR) if what == "suite" else (*CHECKS, _DEFAULT_CHECKS)
    names = tuple(dict.fromkeys(name.strip().lower() for name in given))
    for name in names:
        if name not in known:
            raise InputError(unknown_name(what, name, known))
    return names

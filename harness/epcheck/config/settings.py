"""What a run was asked to do, checked before anything starts."""

import functools
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from epcheck.checks.registry import CHECKS
from epcheck.config.case_ids import project_folder, whole_folders, with_ids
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
from epcheck.model.profile_syntax import FLAGS, Profiles, joined, parse
from epcheck.option_values import count, finite_seconds, seconds, yes
from epcheck.processes import memory
from epcheck.records.overrides import Override
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.suites import GENERATED, refuse_idle_options, suite_cases
from epcheck.textfiles import unknown_name

SUITES = ("core", *GENERATED)
_MOST_THREADS = 4096
DEFAULT_CHECKS = "default"
# The other shipped models are a few nodes that show a copy or a subgraph.
_TIMED_MODELS = ("convnet", "decoder_step", "detector", "mlp", "transformer")


@dataclass(frozen=True)
class Settings:
    config: Config
    project: Path
    """The folder that the ids of the user's models start from."""
    folders: tuple[str, ...]
    """Those of which the run has every model, each as the start of its models' ids."""
    specs: dict[str, TargetSpec]
    targets: tuple[str, ...]
    """Those asked for by name."""
    checks: tuple[str, ...]
    suites: tuple[str, ...]
    cases: tuple[Case, ...]
    dims: dict[str, tuple[int, ...]]
    max_memcpy: int | None
    max_rebuilds: int | None
    timeouts: Timeouts
    inputs: dict[str, UserInput]
    """From `--input`."""
    case_tables: tuple[CaseSettings, ...]
    cases_named: bool
    """False under plain pytest with no path or suite, where the tests bring their own models."""
    profiles: Profiles | None = None
    """From `--min-shapes` and its fellows."""
    shape_log: Path | None = None
    verify_advice: bool = True
    free_threaded_python: str | None = None
    race_seed: int = 0
    extra_checks: tuple[str, ...] = ()
    """Those named beside `default`. Then `checks` is empty, as when none is named."""
    latency_seconds: float = 1.0
    threads: int = 0
    """Of a timed session; 0 is ONNX Runtime's own choice."""

    @property
    def with_core(self) -> bool:
        """The shipped models and the shipped test files are to run."""
        return "core" in self.suites

    def cases_for(self, check: str) -> tuple[Case, ...]:
        """A generated suite's cases get parity, and other checks only if those are named."""
        if check == "latency":
            return tuple(case for case in self.cases if _is_worth_timing(case))
        if self.checks or check in self.extra_checks or CHECKS[check].runs_on == "every_case":
            return self.cases
        return tuple(case for case in self.cases if case.suite is None)

    @functools.cached_property
    def _paths(self) -> dict[str, Path]:
        return {case.id: case.path for case in self.cases if case.suite is None}

    def tables_for(self, case: str) -> list[CaseSettings]:
        """In the order of the file, in which the later one wins."""
        if not self.case_tables:
            return []
        path = self._paths.get(case)
        return [table for table in self.case_tables if table.is_about(case, path)]

    def override_for(self, case: str, target: str) -> Override | None:
        overrides = [
            override
            for table in self.tables_for(case)
            for targets, override in table.overrides
            if not targets or target in targets
        ]
        return overrides[-1] if overrides else None

    def budget_for(self, check: str, case: str, target: str) -> int | None:
        """The flag's, else that of the last table that has one for this target."""
        if (flag := self.budget_flag(check)) is not None:
            return flag
        budgets = (table.budget(check, target) for table in reversed(self.tables_for(case)))
        return next((budget for budget in budgets if budget is not None), None)

    def budget_flag(self, check: str) -> int | None:
        return {"memcpy": self.max_memcpy, "rebuilds": self.max_rebuilds}[check]

    def asked(self) -> dict[str, Any]:
        """What results.json records of the configuration, so that nothing in it is lost unseen."""
        asked = {
            "budgets": self._configured_budgets(),
            "folders": list(self.folders),
            "profiles": self.profiles is not None,
        }
        return {key: value for key, value in asked.items() if value}

    def _configured_budgets(self) -> list[dict[str, Any]]:
        """Those that this run ought to measure, each with the targets that it is set for."""
        wanted = {ANY_TARGET, *self.targets, *(t.removesuffix(DRY_SUFFIX) for t in self.targets)}
        checks = [check for check in ("memcpy", "rebuilds") if check in (self.checks or CHECKS)]
        budgets = []
        for case in self.cases if self.cases_named and self.case_tables else ():
            if case.suite and not self.checks:
                continue
            tables = self.tables_for(case.id)
            for check in (check for check in checks if self.budget_flag(check) is None):
                names = {name for table in tables for name in table.budgets[check]}
                if targets := sorted(names & wanted if self.targets else names):
                    budgets.append({"case": case.id, "check": check, "targets": targets})
        return budgets


def _is_worth_timing(case: Case) -> bool:
    return case.id in _TIMED_MODELS or case.suite is not None or not case.shipped


def read_settings(given: Mapping[str, Any], folder: Path) -> Settings:
    """`given` holds the options as typed, by their names on the command line."""
    config = load_config(Path(given["config"]) if given.get("config") else None, folder)
    specs = catalogue(config, given.get("slot"))
    paths = [Path(path) for path in given.get("path") or ()]
    suites = _names("suite", given.get("suite") or (() if paths else ["core"]), SUITES)
    run = seconds(given, "timeout")
    build = seconds(given, "build-timeout") or run
    memory.worker_limit()  # now, not when the first worker starts
    checks = _names("check", given.get("check") or (), (*CHECKS, DEFAULT_CHECKS))
    project = project_folder(folder)
    cases = _cases(paths, suites, given, project)
    return Settings(
        config=config,
        project=project,
        folders=tuple(whole_folders(paths, cases, project)),
        specs=specs,
        targets=tuple(dict.fromkeys(named(n, specs).name for n in given.get("target") or ())),
        checks=() if DEFAULT_CHECKS in checks else checks,
        extra_checks=checks if DEFAULT_CHECKS in checks else (),
        suites=suites,
        cases=cases,
        dims=_dims(given),
        max_memcpy=count(given, "max-memcpy"),
        max_rebuilds=count(given, "max-rebuilds"),
        timeouts=Timeouts(run or Timeouts.run, build or Timeouts.build, run or Timeouts.evaluation),
        inputs=parse_inputs(given.get("input") or ()),
        case_tables=read_case_settings(config, specs),
        cases_named=bool(paths or given.get("suite")),
        profiles=parse([joined(given.get(flag[2:])) for flag in FLAGS], FLAGS),
        shape_log=Path(given["shape-log"]) if "shape-log" in given else None,
        verify_advice=yes(given, "verify-advice"),
        free_threaded_python=_free_threaded_python(given, config),
        race_seed=count(given, "race-seed") or 0,
        latency_seconds=finite_seconds(given, "latency-time") or Settings.latency_seconds,
        threads=count(given, "threads", _MOST_THREADS) or 0,
    )


def _dims(given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    dims = parse_dims(given.get("dim") or ())
    for name, sizes in dims.items():
        with blaming(f"--dim {name}"):
            limits.check_sizes(sizes)
    return dims


def _free_threaded_python(given: Mapping[str, Any], config: Config) -> str | None:
    if (typed := given.get("free-threaded-python")) is None:
        configured = config.free_threaded_python
        return configured and config.interpreter(configured)
    if not (found := shutil.which(Config().interpreter(typed))):
        raise InputError(f"--free-threaded-python: there is no interpreter at {typed!r}")
    return found


def _cases(
    paths: Sequence[Path], suites: Sequence[str], given: Mapping[str, Any], project: Path
) -> tuple[Case, ...]:
    refuse_idle_options(given, suites)
    shipped = shipped_cases() if "core" in suites else []
    shipped += [
        case for suite in suites if suite in GENERATED for case in suite_cases(suite, given)
    ]
    # A worker on another host has the models in another place, and is told their ids.
    ids = given.get("ids", {})
    own = with_ids(discover(paths), project)
    return (*shipped, *(replace(case, id=ids.get(str(case.path), case.id)) for case in own))


def _names(what: str, given: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip().lower() for name in given))
    for name in names:
        if name not in known:
            raise InputError(unknown_name(what, name, known))
    return names

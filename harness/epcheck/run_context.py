"""Everything that lasts for a whole run: workers, caches, and the case in hand."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from epcheck.config.settings import Settings
from epcheck.config.shape_settings import ShapeSettings
from epcheck.debug_log import LOG
from epcheck.errors import InputError
from epcheck.execution.engine_cache import EngineCache
from epcheck.execution.executor import Executor, ProfileRecordCache
from epcheck.execution.opset_lowering import OpsetLowering
from epcheck.execution.shape_probe import ShapeProbe
from epcheck.execution.target_worker import TargetWorker
from epcheck.inputs.generate import generate
from epcheck.inputs.given import UserInput
from epcheck.inputs.logged_shapes import LoggedShapes, replay, span
from epcheck.loading.discover import Case, discover, shipped_cases
from epcheck.loading.load import load, load_proto, load_text
from epcheck.model.profile_syntax import Profiles
from epcheck.model.types import Model, Step
from epcheck.oracle.answers import Oracle
from epcheck.processes.worker import ForkingWorker
from epcheck.records.messages import CPU
from epcheck.records.targets import TargetSpec
from epcheck.suites import suite_case
from epcheck.targets.pool import TargetPool
from epcheck.targets.second_workers import SecondWorkers
from epcheck.textfiles import unknown_name

CASES_AHEAD = 96
"""How many may be expected at a time."""
_MOST_NAMED = 10

ModelSource = str | os.PathLike[str] | onnx.ModelProto


class RunContext:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings = settings
        self.target_pool = TargetPool(settings.specs)
        self.scratch = scratch
        # Not the `cpu` target: the user may have pointed that at another build.
        self.cpu = TargetWorker(TargetSpec("reference", CPU))
        self.oracle = Oracle(self.cpu, settings.timeouts)
        cache = EngineCache(scratch / "engines")
        self.shapes = ShapeSettings(settings)
        self.shape_probe = ShapeProbe(self.cpu, settings.timeouts)
        derived = ProfileRecordCache()
        self.executors = {
            name: Executor(worker, self.cpu, cache, settings.timeouts, derived)
            for name, worker in self.target_pool.workers.items()
        }
        self.second_workers = SecondWorkers(self.target_pool, self.executors, settings.timeouts)
        self.lowerings = {
            name: OpsetLowering(worker, scratch)
            for name, worker in self.target_pool.workers.items()
        }
        self.forking: dict[tuple[str | None, tuple[str, ...]], ForkingWorker] = {}
        """By interpreter and preloaded modules."""
        # Tests come ordered by case, so remembering the last one is enough.
        self.load = functools.lru_cache(1)(self._take)
        self._load_of_suite = functools.lru_cache(2 * CASES_AHEAD)(self._load)
        self._steps: tuple[Model, dict[object, tuple[Step, ...]]] | None = None
        self._logged: list[tuple[Sequence[Step], LoggedShapes]] = []

    def new_folder(self, prefix: str) -> Path:
        """Makes an empty folder that lasts until the run ends."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self.scratch))

    def model(self, source: ModelSource, beside: Path) -> Model:
        """A shipped model or suite case by name, a file or folder, ONNX text, or a ModelProto."""
        if isinstance(source, onnx.ModelProto):
            return self.shapes.with_profiles(load_proto(source, self.scratch))
        if isinstance(source, str) and "=>" in source:
            return self.shapes.with_profiles(load_text(source, self.scratch))
        shipped = {case.id: case for case in shipped_cases()}
        if isinstance(source, str) and source in shipped:
            return self.load(shipped[source])
        path = next((p for p in (beside / source, Path(source)) if p.exists()), None)
        if path is None and isinstance(source, str) and (case := suite_case(source)):
            return self.load(case)
        if path is None and isinstance(source, str) and source.isidentifier():
            raise InputError(unknown_name("model", source, shipped))
        cases = discover([path or Path(source)])
        if len(cases) > 1:
            raise InputError(f"{source}: holds {len(cases)} models; name one")
        return self.load(cases[0])

    def expect(self, case: Case, target: str, one_of_many: bool = False) -> None:
        """Lets the target's worker start on a suite's case, whose parity is to be checked soon."""
        info, lowering = self.target_pool.infos[target], self.lowerings[target]
        # `rebuilds` shares the trial, and may want a run repeated while the session is there.
        if info.dry or not info.available or "rebuilds" in self.settings.checks:
            return
        try:
            _ = lowering.newest  # it asks the worker, so before that is kept busy
            model = self._load_of_suite(case)
            if model.fixed and not lowering.obstacle(model):
                if one_of_many:
                    self.second_workers.deal(target, model)
                self.second_workers.executor_for(target, model).prefetch(
                    lowering.fit(model), model.stored
                )
        except Exception:  # the test will meet it again, and report it
            LOG.debug("prefetching %s raised", case.id, exc_info=True)

    def steps(
        self,
        model: Model,
        dims: Mapping[str, Sequence[int]],
        with_stored: bool,
        profiles: Profiles | None = None,
    ) -> tuple[Step, ...]:
        """Stored data sets, or generated steps. The same question gets the same tuple.

        The sizes are the run's log's, else `dims`, else a table's, else the ends of the profile.
        """
        if model.fixed:
            return model.stored
        own = tuple((name, tuple(sizes)) for name, sizes in dims.items() if name in model.dims)
        tables = [table.table for table in self.settings.tables_for(model.name)]
        logged = self.shapes.logged_shapes_for(model) if dims == self.settings.dims else None
        sized = own or logged or any(table.dims for table in tables)
        asked = any(name in self.settings.inputs for name in model.input_names)
        if model.stored and not (sized or asked or any(table.inputs for table in tables)):
            return model.stored
        if self._steps is None or self._steps[0] is not model:
            self._steps, self._logged = (model, {}), []
        profiles = None if sized else profiles or model.profiles
        stored = model.stored if with_stored else ()
        key, known = (own, bool(logged), repr(profiles), bool(stored)), self._steps[1]
        if key in known:
            return known[key]
        if logged:
            logged = replace(logged, model=self._with_configured_dims(logged.model))
            known[key] = stored + replay(logged, self._given(model))
            self._logged.append((known[key], logged))
        else:
            spanning = span(profiles, model, self._given(model)) if profiles else ()
            known[key] = stored + (
                spanning
                or generate(self._with_configured_dims(model), dict(own), self._given(model))
            )
        return known[key]

    def logged_shapes_behind(self, steps: Sequence[Step]) -> LoggedShapes | None:
        return next((logged for known, logged in self._logged if known is steps), None)

    def check_readable(self) -> None:
        """Refuses a run that has no model to check."""
        problems = []
        for case in self.settings.cases:
            if case.shipped:
                return
            try:
                self.load(case)
            except InputError as error:
                problems.append(str(error))
            else:
                return
        more = len(problems[_MOST_NAMED:])
        if problems:
            raise InputError("; ".join(problems[:_MOST_NAMED]) + f"; and {more} more" * bool(more))

    def check_dims(self) -> None:
        """A `--dim` or `--input` that no model has would silently test something else."""
        if self.settings.cases_named:
            self._check_names("--dim", "dimension", self.settings.dims, lambda model: model.dims)
            self._check_names("--input", "input", self.settings.inputs, lambda m: m.input_names)
            self.shapes.check(self._readable)

    def _readable(self, case: Case) -> Model | None:
        if case.suite:
            return None
        with contextlib.suppress(InputError):  # reported with the case's results
            return load(case, self.scratch)
        return None

    def _check_names(
        self, option: str, what: str, names: Collection[str], of: Callable[[Model], Sequence[str]]
    ) -> None:
        unknown, seen, read = set(names), set[str](), False
        cases = [case for case in self.settings.cases if case.suite is None]
        if unknown and not cases:
            raise InputError(f"{option}: the cases of a generated suite bring their own inputs")
        for case in cases:
            if not unknown:
                return
            with contextlib.suppress(InputError):  # reported with the case's results
                seen.update(of(self.load(case)))
                unknown -= seen
                read = True
        if unknown and read:
            raise InputError(f"{option}: {unknown_name(what, min(unknown), sorted(seen))}")

    def _given(self, model: Model) -> dict[str, UserInput]:
        given: dict[str, UserInput] = {}
        for table in self.settings.tables_for(model.name):
            given |= table.inputs()
        flags = self.settings.inputs
        return given | {name: flags[name] for name in model.input_names if name in flags}

    def _with_configured_dims(self, model: Model) -> Model:
        for table in self.settings.tables_for(model.name):
            dims = {name: tuple(sizes) for name, sizes in table.table.dims.items()}
            for name in sorted(dims.keys() - set(model.dims)):
                problem = unknown_name("dimension", name, model.dims)
                raise InputError(f"{model.name}: {table.origin}.dims: {problem}")
            if dims:
                resting = {name: sizes[:1] for name, sizes in model.default_dims.items()}
                model = replace(model, default_dims=resting | dims)
        return model

    def close(self) -> None:
        self.target_pool.close()
        self.second_workers.close()
        self.cpu.stop()
        for forking in self.forking.values():
            forking.stop()

    def _take(self, case: Case) -> Model:
        return self._load_of_suite(case) if case.suite else self._load(case)

    def _load(self, case: Case) -> Model:
        return self.shapes.with_profiles(load(case, self.scratch))

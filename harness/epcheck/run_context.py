"""`RunContext`: the workers and caches that last for a whole run, and each model's inputs."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from epcheck.config.settings import Settings
from epcheck.config.shape_settings import ShapeSettings
from epcheck.debug_log import LOG
from epcheck.errors import InputError
from epcheck.execution.engine_cache import EngineCache
from epcheck.execution.executor import Executor, ProfileRecordCache
from epcheck.execution.node_placement import operators_taken
from epcheck.execution.opset_lowering import OpsetLowering
from epcheck.execution.shape_probe import ShapeProbe
from epcheck.execution.size_search import SizeSearch
from epcheck.execution.target_worker import TargetWorker
from epcheck.files import blaming
from epcheck.inputs.generate import generate
from epcheck.inputs.given import UserInput, split_into_runs
from epcheck.inputs.logged_shapes import LoggedShapes, log_steps, profile_steps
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
from epcheck.targets.validation import check_custom_op_libraries
from epcheck.textfiles import unknown_name

if TYPE_CHECKING:
    from epcheck.suites.random_graphs.probes import TakenOperators

CASES_AHEAD, BYTES_AHEAD = 96, 64 << 20
"""Prefetching pauses at so many cases, or once their inputs take so many bytes."""
_MAX_ERRORS_SHOWN = 10

ModelSource = str | os.PathLike[str] | onnx.ModelProto


class RunContext:
    """What all tests of a run share: settings, workers, the oracle, and loaded models.

    A test gets a model from `load` or `model`, its inputs from `steps`, and runs it with one of
    `executors`. Workers start on first use, and stop on `close`.
    """

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings = settings
        check_custom_op_libraries(settings.config)
        self.target_pool = TargetPool(settings.specs)
        self.scratch = scratch
        # The reference worker isn't the `cpu` target, which the user may point at another build.
        libraries = settings.config.custom_op_libraries
        self.cpu = TargetWorker(TargetSpec("reference", CPU, custom_op_libraries=libraries))
        self.oracle = Oracle(self.cpu, settings.timeouts)
        engines = EngineCache(scratch / "engines")
        self.shapes = ShapeSettings(settings)
        self.shape_probe = ShapeProbe(self.cpu, settings.timeouts)
        profile_records = ProfileRecordCache()
        self.executors = {
            name: Executor(
                worker, self.cpu, engines, settings.timeouts, profile_records, self._times_builds_of
            )
            for name, worker in self.target_pool.workers.items()
        }
        self.second_workers = SecondWorkers(self.target_pool, self.executors, settings.timeouts)
        self.lowerings = {
            name: OpsetLowering(worker, scratch)
            for name, worker in self.target_pool.workers.items()
        }
        self.forking: dict[tuple[str | None, tuple[str, ...]], ForkingWorker] = {}
        """The workers that fork throwaway processes, by interpreter and preloaded modules."""
        # Tests come ordered by case, so remembering the last one is enough.
        self.load = functools.lru_cache(1)(self._load_case)
        self._suite_models: dict[Case, Model] = {}
        """The suites' cases that were loaded last, from the oldest on."""
        self._suite_bytes = 0
        self._taken_operators = functools.cache(self._probe_operators)
        self._last_model: Model | None = None
        self._steps: dict[object, tuple[tuple[Step, ...], LoggedShapes | None]] = {}
        """The steps made for the last model, each with the shape log that they replay."""

    def _times_builds_of(self, model: Model) -> bool:
        """True if the model gets the `rebuilds` check, which reports its build times from cold."""
        named = self.settings.checks or self.settings.extra_checks
        return "rebuilds" in named or not (self.settings.checks or model.fixed)

    def new_folder(self, prefix: str) -> Path:
        """Makes an empty folder that lasts until the run ends."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self.scratch))

    def model(self, source: ModelSource, beside: Path) -> Model:
        """Loads a shipped model or suite case by name, a path, ONNX text, or a ModelProto.

        A relative path is sought in the folder `beside`, then in the current one.
        """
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

    def expect(self, case: Case, target: str, one_of_many: bool = False) -> int | None:
        """Prefetches a suite's case: the target's worker runs it before its parity test asks.

        If the case is `one_of_many`, it may go to a second worker. Returns the bytes of its inputs,
        or None if its test needs the worker to be idle, so that no later case may be prefetched.
        """
        info, lowering = self.target_pool.infos[target], self.lowerings[target]
        # `rebuilds` shares the session, and may want a run repeated before that is closed.
        if info.dry or not info.available or "rebuilds" in self.settings.checks:
            return 0
        try:
            _ = lowering.newest  # this asks the worker, so it must come before the worker is busy
            model = self._load_suite_case(case.on(target))
            if model.repetition:
                return None
            if model.fixed and not lowering.obstacle(model):
                if one_of_many:
                    self.second_workers.deal(target, model)
                self.second_workers.executor_for(target, model).prefetch(
                    lowering.fit(model), model.stored
                )
        except Exception:  # the test will meet it again, and report it
            LOG.debug("prefetching %s raised", case.id, exc_info=True)
            return 0
        return model.stored_bytes

    def steps(
        self,
        model: Model,
        dims: Mapping[str, Sequence[int]],
        with_stored: bool,
        profiles: Profiles | None = None,
        will_run: bool = True,
    ) -> tuple[Step, ...]:
        """Returns the inputs of each run of a model. The first rule that applies decides:

        1. A suite's case runs its stored steps, and nothing else.
        2. So does a model with stored data sets, if the user gave it no sizes and no inputs.
        3. Steps are generated, and follow the stored ones if `with_stored`. Their sizes come from
           the shape log, else `dims`, else a `[cases]` table, else the profiles, else defaults.
           If the steps `will_run`, defaults that the model refuses give way to sizes that it takes.

        Asking again returns the very same tuple, which is what lets checks share a session.
        """
        if model.fixed:
            return model.stored

        # A test that passes sizes of its own doesn't get the run's shape log.
        log = self.shapes.logged_shapes_for(model) if dims == self.settings.dims else None
        dims = {name: tuple(sizes) for name, sizes in dims.items() if name in model.dims}
        tables = self.settings.tables_for(model.name)
        has_sizes = log or dims or any(table.dims_for(model) for table in tables)
        has_input_flag = any(name in self.settings.inputs for name in model.input_names)
        has_inputs = has_input_flag or any(each.table.inputs for each in tables)
        if model.stored and not (has_sizes or has_inputs):
            return model.stored

        profiles = None if has_sizes else profiles or model.profiles
        stored = model.stored if with_stored else ()
        if model is not self._last_model:
            self._last_model, self._steps = model, {}
        key: tuple[object, ...] = tuple(dims.items()), bool(log), repr(profiles), bool(stored)
        if not will_run and key not in self._steps:
            key += ("untried",)
        if key not in self._steps:
            if log:
                log = replace(log, model=self._with_configured_dims(log.model))
            self._steps[key] = stored + self._generate(model, dims, log, profiles, will_run), log
        return self._steps[key][0]

    def _generate(
        self,
        model: Model,
        dims: Mapping[str, Sequence[int]],
        log: LoggedShapes | None,
        profiles: Profiles | None,
        will_run: bool,
    ) -> tuple[Step, ...]:
        """Generates steps from the log, else from the profiles if they allow it, else at `dims`."""
        with blaming(model.name):
            runs = split_into_runs(self._user_inputs(model))
        if len(runs) > 1:
            return self._step_for_each_run(model, dims, runs, has_log=log is not None)
        if log:
            return log_steps(log, runs[0])
        if profiles and (steps := profile_steps(profiles, model, runs[0])):
            return steps
        model = self._with_configured_dims(model)
        if not will_run:
            return generate(model, dims, runs[0])
        search = SizeSearch(self.cpu, self.settings.timeouts, self.oracle.refusal)
        return search.steps(model, dims, runs[0])

    def _step_for_each_run(
        self,
        model: Model,
        dims: Mapping[str, Sequence[int]],
        runs: Sequence[Mapping[str, UserInput]],
        has_log: bool,
    ) -> tuple[Step, ...]:
        """Makes one step of each item of a Polygraphy file, and generates what that lacks."""
        if has_log or any(len(set(sizes)) > 1 for sizes in dims.values()):
            raise InputError(
                f"{model.name}: its input file lists the runs, so it can't have a shape log, "
                "or several sizes for a dimension"
            )
        model = self._with_configured_dims(model)
        return tuple(generate(model, dims, given)[0] for given in runs)

    def logged_shapes_of(self, steps: Sequence[Step]) -> LoggedShapes | None:
        """The shape log that a tuple from `steps` replays, if it replays one."""
        return next((log for cached, log in self._steps.values() if cached is steps), None)

    def check_readable(self) -> None:
        """Refuses a run in which not a single model can be loaded."""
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
        if len(problems) > _MAX_ERRORS_SHOWN:
            problems[_MAX_ERRORS_SHOWN:] = [f"and {len(problems) - _MAX_ERRORS_SHOWN} more"]
        if problems:
            raise InputError("; ".join(problems))

    def check_dims(self) -> None:
        """Refuses a `--dim`, `--input`, shape log or profile that fits none of the models.

        Otherwise the run would silently test something other than what the user meant.
        """
        if self.settings.cases_named:
            self._check_names("--dim", "dimension", self.settings.dims, lambda model: model.dims)
            self._check_names("--input", "input", self.settings.inputs, lambda m: m.input_names)
            self.shapes.check(self._load_if_readable)

    def _load_if_readable(self, case: Case) -> Model | None:
        """Loads a model file without its profiles. None for a suite's case or a bad file."""
        if case.suite:
            return None
        with contextlib.suppress(InputError):  # reported with the case's results
            return load(case, self.scratch)
        return None

    def _check_names(
        self, option: str, what: str, names: Collection[str], of: Callable[[Model], Sequence[str]]
    ) -> None:
        """Refuses a name that `of` gives for no model. Loads only as many models as it takes."""
        unknown, known, any_loaded = set(names), set[str](), False
        cases = [case for case in self.settings.cases if case.suite is None]
        if unknown and not cases:
            raise InputError(f"{option}: the cases of a generated suite bring their own inputs")
        for case in cases:
            if not unknown:
                return
            with contextlib.suppress(InputError):  # reported with the case's results
                known.update(of(self.load(case)))
                unknown -= known
                any_loaded = True
        if unknown and any_loaded:
            raise InputError(f"{option}: {unknown_name(what, min(unknown), sorted(known))}")

    def _user_inputs(self, model: Model) -> dict[str, UserInput]:
        """The inputs that the user gave for a model. `--input` outranks the `[cases]` tables."""
        given: dict[str, UserInput] = {}
        for table in self.settings.tables_for(model.name):
            given |= table.inputs()
        flags = self.settings.inputs
        return given | {name: flags[name] for name in model.input_names if name in flags}

    def _with_configured_dims(self, model: Model) -> Model:
        """Makes the tables' `dims` the model's defaults. Its other defaults then keep one size."""
        for table in self.settings.tables_for(model.name):
            if dims := table.dims_for(model):
                constant = {name: sizes[:1] for name, sizes in model.default_dims.items()}
                model = replace(model, default_dims=constant | dims)
        return model

    def close(self) -> None:
        """Stops all worker processes."""
        self.target_pool.close()
        self.second_workers.close()
        self.cpu.stop()
        for forking in self.forking.values():
            forking.stop()

    def _load_case(self, case: Case) -> Model:
        """Loads a case. A suite's is cached for longer, since prefetching loads it ahead."""
        return self._load_suite_case(case) if case.suite else self._load(case)

    def _load_suite_case(self, case: Case) -> Model:
        """Loads a suite's case once, and forgets those that prefetching has left far behind."""
        models = self._suite_models
        if case not in models:
            while len(models) >= 2 * CASES_AHEAD or self._suite_bytes > 2 * BYTES_AHEAD:
                self._suite_bytes -= models.pop(next(iter(models))).stored_bytes
            models[case] = self._load(case)
            self._suite_bytes += models[case].stored_bytes
        return models[case]

    def _load(self, case: Case) -> Model:
        if case.per_target:
            return self._make_random_graph(case)
        model = self.shapes.with_profiles(load(case, self.scratch))
        return (
            replace(model, skip_if_declined=True) if case.suite and self.settings.vendor else model
        )

    def _make_random_graph(self, case: Case) -> Model:
        """Makes a random graph for the case's target. Only such a run pays for these imports."""
        from epcheck.oracle.node_values import evaluate
        from epcheck.suites.random_graphs.plan import make_model

        info = self.target_pool.infos.get(case.target or "")
        taken = self._taken_operators(case.target if info and info.available else None)
        precision = info.precision if info and info.precision else "fp32"
        return make_model(case.id, taken, evaluate, precision, self.scratch)

    def _probe_operators(self, target: str | None) -> "TakenOperators":
        """Finds the operators that a target takes, or with None those of the CPU provider."""
        from epcheck.suites.random_graphs.probes import probe

        main = self.target_pool.workers[target] if target else self.cpu
        if main.provider_names != (CPU,):
            main.stop()  # a device may admit only one process
        # The main worker has prefetched cases, and none may meet what these sessions leave behind.
        worker = TargetWorker(main.spec)
        try:
            return probe(functools.partial(operators_taken, worker, self.settings.timeouts))
        finally:
            worker.stop()

"""Runs a model on a target, and lets the checks of one case share the session's record."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

from epcheck.execution import decoder_loop, profiles
from epcheck.execution.engine_cache import EngineCache, TimingCache
from epcheck.execution.record_builder import Script, Timeouts
from epcheck.execution.shape_probe import ShapeProbe
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step
from epcheck.records.messages import CPU, Options
from epcheck.records.observations import SessionRecord
from epcheck.records.targets import TargetSpec

Depth = Literal["load", "run", "builds"]
"""What a check needs of a session: its creation, its outputs, or its engine builds from cold."""

_MAX_EARLIER_SESSIONS = 16
_MAX_EARLIER_BYTES = 64 << 20


@dataclass(frozen=True)
class Optimizer:
    """The settings of ONNX Runtime's graph optimizer."""

    on: bool = True
    disabled: tuple[str, ...] = ()
    """The names of the passes and rewrite rules that are turned off."""


DEFAULT_OPTIMIZER = Optimizer()
NO_OPTIMIZER = Optimizer(on=False)


@dataclass(frozen=True)
class SessionRequest:
    """What it takes to repeat a session."""

    model: Model
    steps: Sequence[Step]
    depth: Depth

    @cached_property
    def input_bytes(self) -> int:
        feeds = (value for step in self.steps for value in step.feeds.values())
        return sum(getattr(value, "nbytes", 0) for value in feeds)


@dataclass
class CachedRecord:
    """The record of the current case's session, which several checks judge."""

    model: Model
    steps: Sequence[Step]
    record: SessionRecord
    earlier: tuple[SessionRequest, ...]
    """The last sessions that the worker process ran before this one."""
    reported_by: str | None = None
    """The check that has reported the session's failure, so that no other reports it again."""
    on_used_device: bool = False
    """True if earlier cases had used the device. A failure must then be confirmed alone."""
    failed_on_used_device: bool = False
    """True if the session failed on a used device, and `record` is that of its rerun alone."""
    without_log: bool = False
    """True if the verbose log was off. Only parity can reuse this record."""

    def covers(self, depth: Depth) -> bool:
        """True if the record has all that a check with this depth needs."""
        record = self.record
        if depth == "load" or record.failure or record.skipped_runs:
            return True
        if len(record.runs) < len(self.steps):
            return False
        if depth == "run" or record.fell_back:
            return True
        return record.cold and (record.builds is not None or record.steady_seconds is not None)


class ProfileRecordCache:
    """The last record that a target with explicit profiles and one without can both use.

    `tensorrt` verifies its advised profile with the same build that `tensorrt-profiles` needs. And
    a model with only static shapes has no profile, so its session is the same on both.
    """

    def __init__(self) -> None:
        self._last: tuple[TargetSpec, CachedRecord] | None = None

    def keep(self, spec: TargetSpec, cached: CachedRecord) -> None:
        record = cached.record
        suits_both = record.derived_options or _has_only_static_engines(cached)
        if suits_both and not record.failure and cached.covers("builds"):
            self._last = spec, cached

    def find(self, spec: TargetSpec, model: Model, steps: Sequence[Step]) -> CachedRecord | None:
        """The record of the same model and steps, if the targets differ only in their profiles."""
        if self._last is None or without_name(self._last[0]) != without_name(spec):
            return None
        maker, cached = self._last
        if maker == spec and not cached.record.derived_options:
            return None  # the target is asking for a new session
        return replace(cached) if cached.model is model and cached.steps is steps else None


class Executor:
    """Runs models in one worker, with the profiles and cached engines that they need."""

    def __init__(
        self,
        worker: TargetWorker,
        cpu: TargetWorker,
        engines: EngineCache,
        timeouts: Timeouts,
        profile_records: ProfileRecordCache | None = None,
        times_builds_of: Callable[[Model], bool] = lambda model: False,
    ) -> None:
        """`times_builds_of` says if a check will report the build times of a shared session."""
        self._times_builds_of = times_builds_of
        self._worker, self._cpu, self._engines, self._timeouts = worker, cpu, engines, timeouts
        self._profile_records = profile_records or ProfileRecordCache()
        self._cached: CachedRecord | None = None
        self._loop: tuple[Sequence[Step], Sequence[Step]] | None = None
        """The last decoder's steps: as they were generated, and as they ran."""
        self._sessions: list[SessionRequest] = []
        self._process: object = None
        self.earlier: tuple[SessionRequest, ...] = ()
        """The last sessions that the worker process ran before the latest one."""

    def with_worker(self, worker: TargetWorker, timeouts: Timeouts | None = None) -> Executor:
        """An executor for another worker, which uses the same cached engines."""
        return Executor(worker, self._cpu, self._engines, timeouts or self._timeouts)

    def restart(self) -> None:
        """Stops the worker process, and forgets the record that came from it."""
        self._worker.stop()
        self._cached = None

    def prefetch(self, model: Model, steps: Sequence[Step]) -> None:
        """Queues a session whose outputs are going to be asked for."""
        worker, spec = self._worker, self._worker.spec
        # Profiles and engine folders need decisions between the requests of a session.
        if not (spec.explicit_profiles or spec.cache_glob or worker.provider.engine_glob):
            feeds = [step.feeds for step in steps]
            path, options = str(model.session_path), worker.options(None)
            skips = _skips_runs_if_declined(worker, model)
            timeouts = self._timeouts.for_case(model.fixed)
            worker.prefetch(path, feeds, options, timeouts, model.fixed, skips)

    def observe_shared(
        self, model: Model, steps: Sequence[Step], depth: Depth, for_parity: bool = False
    ) -> CachedRecord:
        """Returns the last record if it has all that is needed, else that of a new session."""
        cached, worker = self._cached, self._worker
        same_case = cached and cached.model is model and cached.steps is steps
        if cached and same_case and cached.covers(depth) and (for_parity or not cached.without_log):
            return cached
        if cached and same_case and for_parity and cached.record.skipped_runs:
            return cached  # the provider declined it, and would again
        shares = worker.provider.takes_profiles and not profiles.given_to(worker.spec, model)
        cached = self._profile_records.find(worker.spec, model, steps) if shares else None
        if cached and cached.record.derived_options and not worker.spec.explicit_profiles:
            cached = None
        if cached is None:
            suite_case, timed = for_parity and model.fixed, self._times_builds_of(model)
            record = self.observe(model, steps, depth, suite_case=suite_case, timed=timed)
            if record.skipped_runs and not record.fell_back:  # the log has the last word
                record = self.observe(model, steps, depth, timed=timed)
            worker.prefetcher.resume()
            cached = CachedRecord(model, steps, record, self.earlier)
            cached.on_used_device = suite_case and worker.keeps_device_open
            cached.without_log = suite_case and worker.needs_no_log and not record.failure
            if shares:
                self._profile_records.keep(worker.spec, cached)
        self._cached = cached
        return cached

    def with_own_past(self, model: Model, steps: Sequence[Step], depth: Depth) -> Sequence[Step]:
        """A decoder's steps as plain ones, whose caches are this target's own earlier outputs.

        The first call runs them, in the session that `observe_shared` then returns for them. A
        depth of "load" runs nothing, and gives the steps as they are if they haven't run yet.
        """
        if self._loop and self._loop[0] is steps:
            return self._loop[1]
        if depth == "load" or not self._feeds_back(steps):
            return steps
        cached = self.observe_shared(model, steps, depth)
        cached.steps = decoder_loop.as_run(steps, cached.record.runs)
        self._loop = steps, cached.steps
        return cached.steps

    def _feeds_back(self, steps: Sequence[Step]) -> bool:
        """True if some step takes an earlier output. A dry run has none that means anything."""
        return not self._worker.spec.dry and any(step.carried for step in steps)

    def observe_with_profile(
        self, model: Model, steps: Sequence[Step], profile: Options
    ) -> SessionRecord:
        """Records a session from cold, with a profile that was derived for these steps."""
        spec = self._worker.spec
        cached = self._profile_records.find(spec, model, steps)
        if cached and profiles.are_equal(cached.record.derived_options, profile):
            return cached.record
        started = time.monotonic()
        record = self._run_session(model, steps, "builds", profile)
        record = record.but(seconds=time.monotonic() - started)
        self._profile_records.keep(spec, CachedRecord(model, steps, record, ()))
        return record

    def observe(
        self,
        model: Model,
        steps: Sequence[Step],
        depth: Depth,
        optimizer: Optimizer = DEFAULT_OPTIMIZER,
        script: Script | None = None,
        suite_case: bool = False,
        timed: bool = False,
    ) -> SessionRecord:
        """Records a new session. If its builds may be `timed`, they get no timing cache."""
        started, worker = time.monotonic(), self._worker
        run = partial(
            self._run_session,
            model,
            steps,
            optimizer=optimizer,
            script=script,
            suite_case=suite_case,
            timed=timed or depth == "builds",
        )
        if profiles.must_be_added(worker.spec, model):
            probe = ShapeProbe(self._cpu, self._timeouts)
            record = profiles.run_with_profile(worker, probe, model, steps, depth, run)
        else:
            record = run(depth, {})
        self._remember(SessionRequest(model, steps, depth))
        return record.but(seconds=time.monotonic() - started)

    @contextmanager
    def timing_cache(self) -> Iterator[TimingCache]:
        """Lends the timing cache of the targets with this device, interpreter and options."""
        with self._engines.timing_cache(without_name(self._worker.spec)) as cache:
            yield cache

    def _run_session(
        self,
        model: Model,
        steps: Sequence[Step],
        depth: Depth,
        added_options: Options,
        optimizer: Optimizer = DEFAULT_OPTIMIZER,
        script: Script | None = None,
        suite_case: bool = False,
        timed: bool = True,
    ) -> SessionRecord:
        """Runs one session with the cached engines, or from cold if builds are to be counted."""
        worker, spec = self._worker, self._worker.spec
        counts_builds = depth == "builds"
        keeps_builds = _may_keep_builds_in_memory(worker)
        if counts_builds and keeps_builds:
            worker.stop()
        if script is None and depth != "load" and self._feeds_back(steps):
            script = partial(decoder_loop.run_steps, steps)
        run: Callable[..., SessionRecord] = partial(
            worker.run_session,
            str(model.session_path),
            [] if depth == "load" else [step.feeds for step in steps],
            timeouts=self._timeouts.for_case(model.fixed),
            optimize=optimizer.on,
            disabled=optimizer.disabled,
            repeat=counts_builds and not spec.dry and repeating_is_cheap(worker),
            script=script,
            suite_case=suite_case,
            skip_if_declined=suite_case and not script and _skips_runs_if_declined(worker, model),
            keep_builder=worker.provider.reloads_builder,
        )
        if worker.provider.takes_profiles and not timed:
            run = partial(self._with_timing_cache, run)
        glob = spec.cache_glob or worker.provider.engine_glob
        if glob is None:
            record = run(worker.options(None) | added_options)
        else:
            # A cache that the configuration declares only serves to count builds. It is not reused.
            cold = counts_builds or spec.cache_glob is not None
            key = model.digest, without_name(spec), added_options, optimizer
            with self._engines.borrow(key, glob, cold) as engines:
                record = run(worker.options(engines.folder) | added_options, engines=engines)
                if record.failure:
                    engines.discard()
        cold = record.cold and (counts_builds or not keeps_builds)
        return record.but(derived_options=added_options, cold=cold)

    def _with_timing_cache(
        self, run: Callable[..., SessionRecord], options: Options, **arguments: object
    ) -> SessionRecord:
        """Calls `run` with the timing cache turned on. What it builds so is not built from cold."""
        with self.timing_cache() as cache:
            caching = self._worker.provider.timing_cache_options(cache.folder)
            record = run(options | caching, **arguments)
            cache.keep = not record.failure
        return record.but(cold=False) if caching and any(record.builds or ()) else record

    def _remember(self, session: SessionRequest) -> None:
        """Keeps the process's last sessions, in case a failure turns out to depend on them."""
        process = self._worker.startup  # a new object for each process
        self.earlier = tuple(self._sessions) if process is self._process else ()
        self._process = process
        self._sessions = [*self.earlier, session][-_MAX_EARLIER_SESSIONS:]
        while sum([each.input_bytes for each in self._sessions[:-1]]) > _MAX_EARLIER_BYTES:
            del self._sessions[0]


def without_name(spec: TargetSpec) -> TargetSpec:
    """What is equal for two targets that build the same engines, given the same profile."""
    return replace(spec, name="", explicit_profiles=False, configured=False)


def _has_only_static_engines(cached: CachedRecord) -> bool:
    """True if neither the model's inputs nor those of any engine have a shape that varies."""
    is_dynamic = any(spec.is_dynamic for spec in cached.model.inputs)
    return not (is_dynamic or cached.record.stored_profiles)


def _skips_runs_if_declined(worker: TargetWorker, model: Model) -> bool:
    """ONNX's node tests are always run, since its scoreboard counts the CPU's work too."""
    return model.skip_if_declined and not model.onnx_rule and worker.provider_name != CPU


def _may_keep_builds_in_memory(worker: TargetWorker) -> bool:
    """True if what the provider has compiled may last as long as its process."""
    spec = worker.spec
    unknown = bool(spec.build_log or spec.cache_glob) or not worker.counts_builds
    return not spec.dry and (unknown or worker.provider.builds_last_for_process)


def repeating_is_cheap(worker: TargetWorker) -> bool:
    """False for a provider that is known to build again at each change of shape."""
    provider = worker.provider
    return provider.takes_profiles or not provider.may_compile or not worker.counts_builds

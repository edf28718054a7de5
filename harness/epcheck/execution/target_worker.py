"""The worker process of one target, and the options that its sessions are created with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.execution.build_log import BuildLog
from epcheck.execution.engine_cache import EngineFolder
from epcheck.execution.prefetch import Prefetcher, PrefetchKey
from epcheck.execution.record_builder import (
    Feeds,
    RecordBuilder,
    Script,
    SessionStoppedError,
    Timeouts,
    trivial_model,
)
from epcheck.processes.secrets import Secrets
from epcheck.processes.worker import Batch, Response, Worker, request
from epcheck.providers import provider_for, recognised, tensorrt_cache
from epcheck.providers.stacked import members_of
from epcheck.records.messages import (
    CPU,
    LOG_INFO,
    LOG_VERBOSE,
    LOG_WARNING,
    Options,
    Request,
    SetupReply,
    Stack,
    WorkerSetup,
)
from epcheck.records.observations import Phase, Placement, SessionRecord
from epcheck.records.targets import TargetSpec


class TargetWorker(Worker):
    """A worker that has a target's provider loaded, and runs sessions on it."""

    slow_builds_done = 0
    """The slow engine builds that all of this process's workers have logged, to show progress."""

    def __init__(self, spec: TargetSpec) -> None:
        self._configure(spec)

    def _configure(self, spec: TargetSpec) -> None:
        self.spec, self.name = spec, spec.name
        self.provider = provider_for(spec)
        env = {**self.provider.environment(spec), **spec.env}
        on_start = request("worker.prepare.prepare", _setup(spec))
        super().__init__(spec.python, env, on_start, secrets_of([spec]))
        self.prefetcher = Prefetcher(self)

    def ask(self, message: Request, phase: Phase, timeout: float) -> Response:
        return self._counting_builds(super().ask(message, phase, timeout))

    def collect(self, batch: Batch) -> list[Response]:
        return [self._counting_builds(response) for response in super().collect(batch)]

    def _counting_builds(self, response: Response) -> Response:
        if self.provider.slow_builds:
            TargetWorker.slow_builds_done += len(self.provider.builds(response.log) or ())
        return response

    def adopt_known_provider(self) -> bool:
        """Reconfigures the worker if its plugin has turned out to be a known provider.

        Returns True if it did. The process is then stopped, and starts again on the next request.
        """
        if self.startup.value is None:
            return False
        spec = recognised(self.spec, self.provider_names)
        if spec == self.spec:
            return False
        self.stop()
        self._configure(spec)
        return True

    @property
    def provider_name(self) -> str:
        """ONNX Runtime's name for the provider. A plugin's is empty until its library is loaded."""
        reply: SetupReply | None = self.startup.value
        return reply.provider if reply else self.spec.provider or ""

    @property
    def provider_names(self) -> tuple[str, ...]:
        """The provider's name, followed by those of the other members of a stack."""
        reply: SetupReply | None = self.startup.value
        behind = [member.provider for member in reply.later_members] if reply else []
        return (self.provider_name, *behind)

    def active_provider(self, placement: Placement | None) -> str:
        """The first member of the stack that took a node, not counting the CPU; else the first."""
        for name in self.provider_names:
            if name != CPU and placement and name in placement.nodes:
                return name
        return self.provider_name

    def placement_record(self, placement: Placement | None) -> SessionRecord:
        """A record that says only where the nodes were placed."""
        stack = self.provider_names if self.spec.stack else ()
        provider = self.active_provider(placement)
        return SessionRecord(provider, self.spec.dry, placement=placement, stack=stack)

    @property
    def keeps_device_open(self) -> bool:
        """True if a suite's cases share one open device. Reopening it for each takes minutes."""
        return self.provider.reopens_device and not self.spec.stack

    @property
    def needs_no_log(self) -> bool:
        """True if a suite's cases can run without the verbose log.

        The log takes a third of a small session's time, and the CPU provider takes every node.
        """
        return self.spec.provider == CPU and not (self.spec.stack or self.spec.build_log)

    @property
    def counts_builds(self) -> bool:
        """True if the provider's log or its cache folder shows each engine build."""
        return BuildLog(self.provider, self.spec).shows_builds or bool(self.spec.cache_glob)

    @property
    def cache_glob(self) -> str | None:
        """Matches the engines in the provider's cache folder. None if it has no known cache."""
        return self.spec.cache_glob or self.provider.cache_glob or self.provider.engine_glob

    def options(self, cache: Path | None) -> Options:
        """The provider options, with `cache` as the cache folder, or with caching off."""
        spec = self.spec
        options = self.provider.options(spec, cache)
        if spec.cache_option is None:
            return options
        caching = {**spec.cache_options, spec.cache_option: str(cache)}
        if cache is None:
            return {key: value for key, value in options.items() if key not in caching}
        return options | caching

    def stack(self, options: Options | None = None) -> Stack:
        """The providers and options for a new session. By default, caching is off."""
        return self.provider.stack(self.spec, self.options(None) if options is None else options)

    def prefetch(
        self,
        model: str,
        feeds: Sequence[Feeds],
        options: Options,
        timeouts: Timeouts,
        suite_case: bool = False,
        skip_if_declined: bool = False,
    ) -> None:
        """Starts a session that `run_session` is going to be asked for with the same arguments."""
        builder = RecordBuilder(self, timeouts, None, None, suite_case, skip_if_declined)
        key = PrefetchKey(model, feeds, options, suite_case)
        self.prefetcher.add(key, builder.as_batch(model, feeds, options))

    def run_session(
        self,
        model: str | bytes,
        feeds: Sequence[Feeds],
        options: Options,
        timeouts: Timeouts,
        *,
        engines: EngineFolder | None = None,
        optimize: bool = True,
        disabled: tuple[str, ...] = (),
        repeat: bool = False,
        script: Script | None = None,
        suite_case: bool = False,
        skip_if_declined: bool = False,
        keep_builder: bool = False,
    ) -> SessionRecord:
        """Creates a session, runs each of `feeds` in order, and destroys the session.

        With `repeat`, the feeds are run again to get their steady times. A `script` replaces the
        runs. For a `suite_case`, `keeps_device_open` and `needs_no_log` apply. With
        `skip_if_declined`, nothing is run if only the CPU provider took nodes. With
        `keep_builder`, the provider's engine builder stays loaded for the next session.
        """
        prefetched = None
        if optimize and not (engines or disabled or repeat or script):
            prefetched = self.prefetcher.take(PrefetchKey(model, feeds, options, suite_case))
        builder = RecordBuilder(self, timeouts, engines, prefetched, suite_case, skip_if_declined)
        if keep_builder:
            self._keep_builder(timeouts)
        try:
            builder.load(model, options, optimize, disabled)
            if builder.record.skipped_runs:
                feeds = ()
            if script:
                script(builder)
            else:
                for step, values in enumerate(feeds):
                    builder.run(step, values)
            if repeat:
                builder.time_again(feeds)
            builder.unload()
        except SessionStoppedError:
            # Unused responses mean that the worker went on past the point where it should stop.
            if prefetched or self._device_may_be_broken(builder.record):
                self.stop()
        self.prefetcher.send()
        placed = self.placement_record(builder.record.placement)
        return builder.record.but(
            provider=placed.provider,
            stack=placed.stack,
            stored_profiles=tensorrt_cache.read_folder(engines.folder) if engines else {},
        )

    def _keep_builder(self, timeouts: Timeouts) -> None:
        """Has the process hold an idle session. Its dynamic shape keeps it from building."""
        per_model = self.provider.options_for_one_model
        options = {key: value for key, value in self.options(None).items() if key not in per_model}
        message = request(
            "worker.sessions.keep_builder", trivial_model(size="N"), self.stack(options)
        )
        # This only saves time. Whatever makes it fail shows in the real session, as its failure.
        self.ask(message, "load", timeouts.build)

    def _device_may_be_broken(self, record: SessionRecord) -> bool:
        """True if the session's failure may have broken the device for later sessions."""
        failure = record.failure
        if self.provider_names == (CPU,) or (failure and failure.is_clean_refusal):
            return False
        if failure and failure.kind == "error" and self.provider.survives(failure):
            return False
        return record.load is not None or self.provider.device_memory


def secrets_of(specs: Iterable[TargetSpec]) -> Secrets:
    """The secret values among the targets' environment variables and options."""
    variables: list[tuple[str, str]] = []
    options: list[tuple[str, str]] = []
    for spec in specs:
        for member in (spec, *spec.stack):
            variables += member.env.items()
            tables = [member.options, member.cache_options, member.session_options]
            for table in (*tables, *member.other_options):
                options += table.items()
    return Secrets(variables, options)


def _setup(spec: TargetSpec) -> WorkerSetup:
    """What a new worker process needs to know to load the target's providers."""
    members = [(provider_for(member), member) for member in members_of(spec)]
    # A process has one dry driver, and TensorRT's includes CUDA's.
    families = [provider.dry_family or "" for provider, member in members if member.dry]
    severity = min(provider.default_log_severity for provider, _ in members)
    if spec.stack:
        # A plugin that is listed beside built-in providers logs to the default logger.
        severity = min(severity, LOG_INFO)
    first, *behind = [
        WorkerSetup(
            member.provider,
            member.library,
            member.package,
            member.device,
            max(families) if member.dry else None,
            provider.native_parts,
            # A line that `build_log` matches may go to any logger, at any level.
            LOG_VERBOSE if spec.build_log else severity,
            LOG_VERBOSE if spec.build_log else LOG_WARNING,
        )
        for provider, member in members
    ]
    return replace(
        first,
        later_members=tuple(behind),
        session_options=spec.session_options,
        custom_op_libraries=spec.custom_op_libraries,
    )

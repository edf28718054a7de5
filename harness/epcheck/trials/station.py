"""A target's long-lived worker."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.providers import provider_for, recognised, tensorrt_cache
from epcheck.providers.stacked import members_of
from epcheck.records.messages import (
    CPU,
    Options,
    Prepared,
    Setup,
    Stack,
)
from epcheck.records.observations import Placement, Trial
from epcheck.records.targets import TargetSpec
from epcheck.runner.secrets import Secrets
from epcheck.runner.worker import Worker, request
from epcheck.trials.ahead import Ahead, Plan
from epcheck.trials.build_log import BuildLog
from epcheck.trials.engine_cache import Engines
from epcheck.trials.session import Feeds as Feeds
from epcheck.trials.session import Limits as Limits
from epcheck.trials.session import Script as Script
from epcheck.trials.session import Session, StoppedError

_VERBOSE, _INFO, _WARNING = 0, 1, 2


class Station:
    def __init__(self, spec: TargetSpec) -> None:
        self._equip(spec)

    def recognise(self) -> bool:
        """Whether a plugin, once loaded, has turned out to be a known one. It then starts anew."""
        loaded = self.worker.startup.value is not None
        spec = recognised(self.spec, self.provider_names) if loaded else self.spec
        if changed := spec != self.spec:
            self.close()
            self._equip(spec)
        return changed

    def _equip(self, spec: TargetSpec) -> None:
        self.spec = spec
        self.provider = provider = provider_for(spec)
        env = {**provider.environment(spec), **spec.env}
        on_start = request("worker.prepare.prepare", _setup(spec))
        self.worker = Worker(spec.python, env, on_start, secrets_of([spec]))
        self._ahead = Ahead(self.worker)

    @property
    def provider_name(self) -> str:
        """A plugin's is known only once its library is loaded."""
        prepared: Prepared | None = self.worker.startup.value
        return prepared.provider if prepared else self.spec.provider or ""

    @property
    def provider_names(self) -> tuple[str, ...]:
        """Those of all the members of a stack."""
        prepared: Prepared | None = self.worker.startup.value
        behind = [each.provider for each in prepared.behind] if prepared else []
        return (self.provider_name, *behind)

    def taker(self, placement: Placement | None) -> str:
        """The first member that took a node. The CPU behind others is only their fallback."""
        lead, *behind = self.provider_names
        nodes = placement.nodes if placement else {}
        return next((name for name in (lead, *behind) if name != CPU and name in nodes), lead)

    def placed(self, placement: Placement | None) -> Trial:
        """A trial that tells only where the nodes ran."""
        stack = self.provider_names if self.spec.stack else ()
        return Trial(self.taker(placement), self.spec.dry, placement=placement, stack=stack)

    @property
    def keeps_device_open(self) -> bool:
        """In bulk, as opening it for each session would take minutes."""
        return self.provider.reopens_device and not self.spec.stack

    @property
    def needs_no_log(self) -> bool:
        """In bulk. The log is a third of a small session's time, and tells nothing of placement
        where there is one provider only."""
        return self.spec.provider == CPU and not (self.spec.stack or self.spec.build_log)

    @property
    def counts_builds(self) -> bool:
        return BuildLog(self.provider, self.spec).told("") is not None or bool(self.spec.cache_glob)

    @property
    def cache_glob(self) -> str | None:
        """The engines in its cache folder. None if no cache of its is known."""
        return self.spec.cache_glob or self.provider.cache_glob or self.provider.engine_glob

    def options(self, cache: Path | None) -> Options:
        """The provider's options, with no cache but the given one."""
        spec = self.spec
        options = self.provider.options(spec, cache)
        if spec.cache_option is None:
            return options
        caching = {**spec.cache_options, spec.cache_option: str(cache)}
        if cache is None:
            return {key: value for key, value in options.items() if key not in caching}
        return options | caching

    def stack(self, options: Options | None = None) -> Stack:
        """What a session is created with: by default, the options that have no cache."""
        return self.provider.stack(self.spec, self.options(None) if options is None else options)

    def expect(
        self,
        model: str,
        feeds: Sequence[Feeds],
        options: Options,
        limits: Limits,
        in_bulk: bool = False,
    ) -> None:
        """Has the worker start on a `trial` that is going to be asked for, with just these."""
        batch = Session(self, limits, None, in_bulk=in_bulk).as_batch(model, feeds, options)
        self._ahead.expect(Plan(model, feeds, options, in_bulk), batch)

    def resume(self) -> None:
        """Keeps the worker busy with what is expected, while a crash is being looked into."""
        self._ahead.resume()

    def trial(
        self,
        model: str | bytes,
        feeds: Sequence[Feeds],
        options: Options,
        limits: Limits,
        *,
        engines: Engines | None = None,
        optimize: bool = True,
        disabled: tuple[str, ...] = (),
        repeat: bool = False,
        script: Script | None = None,
        in_bulk: bool = False,
    ) -> Trial:
        """Create a session, run each of `feeds` in order, and tear it down.

        `repeat` then runs the steps again, to learn their steady times. A `script` takes the place
        of the runs. A session `in_bulk` is one of a suite's thousands, and takes the short cuts
        `keeps_device_open` and `needs_no_log`.
        """
        plain = optimize and not (engines or disabled or repeat or script)
        answers = self._ahead.answers(Plan(model, feeds, options, in_bulk)) if plain else None
        session = Session(self, limits, engines, answers, in_bulk)
        try:
            session.load(model, options, optimize, disabled)
            if script:
                script(session)
            for step, values in enumerate(() if script else feeds):
                session.run(step, values)
            if repeat:
                session.time_again(feeds)
            session.unload()
        except StoppedError:
            # With answers left over, the worker has gone on where it would have been stopped.
            if answers or self._may_be_poisoned(session.seen):
                self.close()
        self._ahead.send()
        stored = tensorrt_cache.read_folder(engines.folder) if engines else {}
        who = self.placed(session.seen.placement)
        return session.seen.but(provider=who.provider, stack=who.stack, stored_profiles=stored)

    def close(self) -> None:
        self.worker.stop()

    def _may_be_poisoned(self, trial: Trial) -> bool:
        """An error can leave a device's context broken for every later session."""
        if self.provider_names == (CPU,) or (trial.trouble and trial.trouble.is_clean_refusal):
            return False
        if (
            trial.trouble
            and trial.trouble.kind == "error"
            and self.provider.survives(trial.trouble)
        ):
            return False
        return trial.load is not None or self.provider.device_memory


def secrets_of(specs: Iterable[TargetSpec]) -> Secrets:
    members = [member for spec in specs for member in (spec, *spec.stack)]
    tables = [t for m in members for t in (m.options, m.cache_options, *m.other_options)]
    tables += [member.session_options for member in members]
    return Secrets(
        (pair for member in members for pair in member.env.items()),
        (pair for table in tables for pair in table.items()),
    )


def _setup(spec: TargetSpec) -> Setup:
    members = [(provider_for(member), member) for member in members_of(spec)]
    # A process has one dry driver, and TensorRT's includes CUDA's.
    family = max((each.dry_family or "" for each, member in members if member.dry), default=None)
    severity = min(provider.default_log_severity for provider, _ in members)
    # A plugin that is listed beside built-in providers logs to the default logger.
    severity = min(severity, _INFO) if spec.stack else severity
    lead, *behind = [
        Setup(
            member.provider,
            member.library,
            member.package,
            member.device,
            family if member.dry else None,
            provider.native_parts,
            # A declared line may go to any logger, at any level.
            _VERBOSE if spec.build_log else severity,
            _VERBOSE if spec.build_log else _WARNING,
        )
        for provider, member in members
    ]
    return replace(lead, behind=tuple(behind), session_options=spec.session_options)

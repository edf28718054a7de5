"""`Cache`, with which a user's test starts processes on a provider's engine cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from epcheck.checks.context import CheckContext
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.observe import check_answers
from epcheck.checks.rebuilds import cache_verdicts
from epcheck.checks.rebuilds.build_counts import build_seconds, format_builds
from epcheck.checks.rebuilds.cache_folder import DAMAGES, CacheFolder, Damage
from epcheck.checks.rebuilds.metrics import CacheStartMetrics, RebuildsMetrics
from epcheck.errors import InputError
from epcheck.execution import profiles as profile_ranges
from epcheck.execution.record_builder import Feeds
from epcheck.model.profile_syntax import as_options
from epcheck.model.types import Model, Step
from epcheck.providers import tensorrt, tensorrt_cache
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord, StoredProfile, WorkerFailure
from epcheck.records.results import Verdict
from epcheck.textfiles import unknown_name

__tracebackhide__ = True


@dataclass(frozen=True)
class Start:
    """One process's session on a cache."""

    builds: list[int]
    """The engines built at session creation, and then in each run, as far as it got."""
    profiles: dict[str, StoredProfile] = field(repr=False)
    """The cache's `.profile` files afterwards, decoded."""
    refused: str | None = None
    """The error with which the provider refused a damaged cache."""

    @property
    def built(self) -> int:
        """The total number of builds."""
        return sum(self.builds)

    def __str__(self) -> str:
        if self.refused:
            return self.refused
        ranges = [text for each in self.profiles.values() for text in tensorrt_cache.describe(each)]
        held = f", and the cache then holds {', '.join(ranges)}" if ranges else ""
        return f"builds {format_builds(self.builds)}{held}"


class Cache:
    """An engine cache that starts empty. Each start checks that it ran the right engine."""

    def __init__(self, context: CheckContext) -> None:
        self._context, self._worker, self._pending = context, context.worker, context.pending
        glob = self._worker.cache_glob
        if glob is None:
            stop(Verdict("not_run", cache_verdicts.NO_CACHE))
        root = context.run.new_folder("start-")
        self._folder = CacheFolder(self._worker, context.settings.timeouts, root, glob)
        self._damaged: list[str] = []
        """The files that were damaged since the last start that worked."""
        self._events: list[str] = []
        """Each start and each damage so far, for the result's message."""

    @property
    def folder(self) -> Path:
        """The folder that the provider keeps its cache in."""
        return self._folder.path

    def start(
        self,
        model: Model,
        /,
        *feeds: Feeds,
        options: Mapping[str, object] | None = None,
        profiles: bool = True,
        **dims: int | Sequence[int],
    ) -> Start:
        """Run a sequence in a new process, with the model under the same file name as before.

        `options` add to the target's. `profiles=False` leaves its explicit profiles out.
        """
        steps = self._context.steps(model, feeds, dims, with_stored=False)
        extra = self._profile_options(model, steps, profiles)
        extra |= {key: str(value) for key, value in (options or {}).items()}
        was_empty = not self._folder.files()
        damaged = bool(self._damaged)
        record = self._folder.start(model, steps, extra)
        start = self._record_start(record)
        if record.dry and not was_empty:
            without_cache = self._folder.without_cache(steps, extra)
            _stop_on(cache_verdicts.judge_engines_run(record, without_cache))
        if record.failure and not damaged:
            stop(self._context.verdict_on_failure(model, steps, record))
        if record.failure:
            return self._add_pass(replace(start, refused=self._refusal(record, record.failure)))
        _stop_on(cache_verdicts.judge_placement(record, damaged))
        if was_empty:
            files = [path.name for path in self._folder.files()]
            _stop_on(cache_verdicts.judge_filling(record, files, self._worker.cache_glob or ""))
        if not record.dry:
            parity = check_answers(self._context, model, steps, record)
            _stop_on(cache_verdicts.judge_answers(parity, was_empty, damaged))
        self._damaged = []
        return self._add_pass(start)

    def damage(self, how: Damage = "truncated", files: str | None = None) -> None:
        """Damage the engines, or the files that match the glob `files`."""
        if how not in DAMAGES:
            raise InputError(unknown_name("damage", how, DAMAGES))
        chosen = self._folder.engines()
        if files is not None:
            chosen = [path for path in self._folder.files() if path.match(files)]
        if not chosen:
            stop(Verdict("not_run", f"the cache has no {files or 'engine'} file to damage"))
        for path in chosen:
            path.write_bytes(DAMAGES[how](path.read_bytes()))
        self._damaged += [path.name for path in chosen]
        self._events.append(f"{files or 'engines'} {how}")

    def _profile_options(self, model: Model, steps: Sequence[Step], use_profiles: bool) -> Options:
        """The options that give the session an explicit profile, or that blank the target's."""
        spec = self._worker.spec
        configured = [key for key in tensorrt.PROFILE_OPTIONS if key in spec.options]
        if not use_profiles:
            return dict.fromkeys(configured, "")
        if configured or not spec.explicit_profiles:
            return {}
        if model.profiles:
            return as_options(model.profiles.ranges)
        return as_options(profile_ranges.covering(profile_ranges.of_inputs(model, steps), steps))

    def _refusal(self, record: SessionRecord, failure: WorkerFailure) -> str:
        """The error with which the damaged cache was refused. Any other failure ends the test."""
        verdict = cache_verdicts.judge_refusal(record, failure, self._damaged)
        if verdict.status != "pass":
            stop(verdict)
        return verdict.message.replace(str(self.folder), "...")

    def _record_start(self, record: SessionRecord) -> Start:
        """Counts a session's builds, and adds them to the test's metrics."""
        worker = self._worker
        trust_log = bool(worker.spec.build_log) or not worker.provider.logs_hits_as_builds
        builds = cache_verdicts.count_builds(record, trust_log)
        seconds = build_seconds(record)
        if seconds is not None:
            seconds = [time if built else 0.0 for time, built in zip(seconds, builds, strict=True)]
        earlier = RebuildsMetrics.read(self._pending.metrics).starts
        starts = [*earlier, CacheStartMetrics(builds=builds, profiles=record.stored_profiles)]
        metrics = RebuildsMetrics(builds=builds, build_seconds=seconds, starts=starts)
        self._pending.metrics |= metrics.as_dict()
        return Start(builds, record.stored_profiles)

    def _add_pass(self, start: Start) -> Start:
        """Adds a pass whose message lists the events up to this start, and returns the start."""
        number = len(RebuildsMetrics.read(self._pending.metrics).starts)
        self._events.append(f"start {number}: {start}")
        self._pending.add(Verdict("pass", "; ".join(self._events)))
        return start


def _stop_on(verdict: Verdict | None) -> None:
    if verdict is not None:
        stop(verdict)

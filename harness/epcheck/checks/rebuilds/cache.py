"""A provider's engine cache, as a case sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from epcheck.checks.context import CheckContext
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.observe import check_answers
from epcheck.checks.rebuilds import cache_verdicts
from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.checks.rebuilds.cache_folder import DAMAGES, CacheFolder, Damage
from epcheck.errors import InputError
from epcheck.execution import profiles as derived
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
    """At session creation, then in each run, as far as it got."""
    profiles: dict[str, StoredProfile] = field(repr=False)
    """The cache's `.profile` files afterwards, decoded."""
    refused: str | None = None
    """The error with which the provider refused a damaged cache."""

    @property
    def built(self) -> int:
        return sum(self.builds)

    def __str__(self) -> str:
        if self.refused:
            return self.refused
        ranges = [text for each in self.profiles.values() for text in tensorrt_cache.describe(each)]
        held = f", and the cache then holds {', '.join(ranges)}" if ranges else ""
        return f"builds [{','.join(map(str, self.builds))}]{held}"


class Cache:
    """A folder that starts empty. Each start checks by itself that it got the right engine."""

    def __init__(self, context: CheckContext) -> None:
        self._context, self._worker, self._pending = context, context.worker, context.pending
        glob = self._worker.cache_glob
        if glob is None:
            stop(Verdict("not_run", cache_verdicts.NO_CACHE))
        root = context.run.new_folder("start-")
        self._folder = CacheFolder(self._worker, context.settings.timeouts, root, glob)
        self._damaged: list[str] = []
        self._story: list[str] = []

    @property
    def folder(self) -> Path:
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
        extra = self._profiles(model, steps, profiles)
        extra |= {key: str(value) for key, value in (options or {}).items()}
        filling = not self._folder.files()
        record = self._folder.start(model, steps, extra)
        self._record(record)
        if record.dry and not filling:
            self._stop_if(
                cache_verdicts.of_engines_run(record, self._folder.without_cache(steps, extra))
            )
        if record.failure:
            return self._refusal(model, steps, record, record.failure)
        self._stop_if(cache_verdicts.of_fallback(record, bool(self._damaged)))
        if filling:
            files = [path.name for path in self._folder.files()]
            self._stop_if(cache_verdicts.of_filling(record, files, self._worker.cache_glob or ""))
        if not record.dry:
            verdict = check_answers(self._context, model, steps, record)
            self._stop_if(cache_verdicts.of_numbers(verdict, filling, bool(self._damaged)))
        self._damaged = []
        return self._told(Start(self._builds(record), record.stored_profiles))

    def damage(self, how: Damage = "truncated", files: str | None = None) -> None:
        """Damage the engines, or the files that match the glob `files`."""
        if how not in DAMAGES:
            raise InputError(unknown_name("damage", how, DAMAGES))
        chosen = self._folder.engines()
        if files is not None:
            chosen = [path for path in self._folder.files() if path.match(files)]
        if not chosen:
            stop(Verdict("not_run", f"the cache has no {files or 'engine'} file to damage"))
        self._folder.damage(chosen, how)
        self._damaged += [path.name for path in chosen]
        self._story.append(f"{files or 'engines'} {how}")

    def _profiles(self, model: Model, steps: Sequence[Step], wanted: bool) -> Options:
        spec = self._worker.spec
        given = [key for key in tensorrt.PROFILE_OPTIONS if key in spec.options]
        if not wanted:
            return dict.fromkeys(given, "")
        if given or not spec.explicit_profiles:
            return {}
        if model.profiles:
            return as_options(model.profiles.ranges)
        return as_options(derived.covering(derived.of_inputs(model, steps), steps))

    def _refusal(
        self, model: Model, steps: Sequence[Step], record: SessionRecord, failure: WorkerFailure
    ) -> Start:
        if not self._damaged:
            stop(self._context.verdict_on_failure(model, steps, record))
        verdict = cache_verdicts.of_damage(record, failure, self._damaged)
        if verdict.status != "pass":
            stop(verdict)
        said = verdict.message.replace(str(self.folder), "...")
        return self._told(Start(self._builds(record), record.stored_profiles, said))

    def _builds(self, record: SessionRecord) -> list[int]:
        worker = self._worker
        log_tells = bool(worker.spec.build_log) or not worker.provider.logs_hits_as_builds
        return cache_verdicts.count_builds(record, log_tells)

    def _record(self, record: SessionRecord) -> None:
        builds, seconds = self._builds(record), rebuilds.build_seconds(record)
        if seconds is not None:
            seconds = [each if built else 0.0 for each, built in zip(seconds, builds, strict=True)]
        metrics = self._pending.metrics
        metrics |= {"builds": builds, "build_seconds": seconds}
        start = {"builds": builds, "profiles": record.stored_profiles}
        metrics.setdefault("starts", []).append(start)

    def _told(self, start: Start) -> Start:
        self._story.append(f"start {len(self._pending.metrics['starts'])}: {start}")
        self._pending.add(Verdict("pass", "; ".join(self._story)))
        return start

    @staticmethod
    def _stop_if(verdict: Verdict | None) -> None:
        if verdict is not None:
            stop(verdict)

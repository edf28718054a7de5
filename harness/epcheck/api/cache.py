"""A provider's engine cache, as a case sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from epcheck.api.outcomes import Notes, stop
from epcheck.checks import caches, rebuilds
from epcheck.corpus.model import Model, Step
from epcheck.corpus.profile_syntax import as_options
from epcheck.errors import InputError
from epcheck.providers import tensorrt, tensorrt_cache
from epcheck.records.messages import Options
from epcheck.records.observations import StoredProfile, Trial, Trouble
from epcheck.records.results import Verdict
from epcheck.textfiles import unknown_name
from epcheck.trials import profiles as derived
from epcheck.trials.cache_folder import DAMAGES, CacheFolder, Damage
from epcheck.trials.station import Feeds, Station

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


@dataclass(frozen=True)
class Judges:
    """What a cache borrows from its target."""

    steps: Callable[[Model, Sequence[Feeds], Mapping[str, Any]], Sequence[Step]]
    numbers: Callable[[Model, Sequence[Step], Trial], Verdict]
    trouble: Callable[[Model, Sequence[Step], Trial, Trouble], Verdict]


class Cache:
    """A folder that starts empty. Each start checks by itself that it got the right engine."""

    def __init__(self, station: Station, folder: CacheFolder, judges: Judges, notes: Notes) -> None:
        self._station, self._folder, self._judges, self._notes = station, folder, judges, notes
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
        steps = self._judges.steps(model, feeds, dims)
        extra = self._profiles(model, steps, profiles)
        extra |= {key: str(value) for key, value in (options or {}).items()}
        filling = not self._folder.files()
        trial = self._folder.start(model, steps, extra)
        self._record(trial)
        if trial.dry and not filling:
            self._stop_if(caches.of_engines_run(trial, self._folder.without_cache(steps, extra)))
        if trial.trouble:
            return self._refusal(model, steps, trial, trial.trouble)
        self._stop_if(caches.of_fallback(trial, bool(self._damaged)))
        if filling:
            files = [path.name for path in self._folder.files()]
            self._stop_if(caches.of_filling(trial, files, self._station.cache_glob or ""))
        if not trial.dry:
            verdict = self._judges.numbers(model, steps, trial)
            self._stop_if(caches.of_numbers(verdict, filling, bool(self._damaged)))
        self._damaged = []
        return self._told(Start(self._builds(trial), trial.stored_profiles))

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
        spec = self._station.spec
        given = [key for key in tensorrt.PROFILE_OPTIONS if key in spec.options]
        if not wanted:
            return dict.fromkeys(given, "")
        if given or not spec.explicit_profiles:
            return {}
        if model.profiles:
            return as_options(model.profiles.ranges)
        return as_options(derived.covering(derived.of_inputs(model, steps), steps))

    def _refusal(
        self, model: Model, steps: Sequence[Step], trial: Trial, trouble: Trouble
    ) -> Start:
        if not self._damaged:
            stop(self._judges.trouble(model, steps, trial, trouble))
        verdict = caches.of_damage(trial, trouble, self._damaged)
        if verdict.status != "pass":
            stop(verdict)
        said = verdict.message.replace(str(self.folder), "...")
        return self._told(Start(self._builds(trial), trial.stored_profiles, said))

    def _builds(self, trial: Trial) -> list[int]:
        station = self._station
        log_tells = bool(station.spec.build_log) or not station.provider.logs_hits_as_builds
        return caches.count_builds(trial, log_tells)

    def _record(self, trial: Trial) -> None:
        builds, seconds = self._builds(trial), rebuilds.build_seconds(trial)
        if seconds is not None:
            seconds = [each if built else 0.0 for each, built in zip(seconds, builds, strict=True)]
        metrics = self._notes.metrics
        metrics |= {"builds": builds, "build_seconds": seconds}
        start = {"builds": builds, "profiles": trial.stored_profiles}
        metrics.setdefault("starts", []).append(start)

    def _told(self, start: Start) -> Start:
        self._story.append(f"start {len(self._notes.metrics['starts'])}: {start}")
        self._notes.add(Verdict("pass", "; ".join(self._story)))
        return start

    @staticmethod
    def _stop_if(verdict: Verdict | None) -> None:
        if verdict is not None:
            stop(verdict)

"""The objects that `Target.process` gives to a test that keeps several sessions alive at once."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epcheck.checks.context import CheckContext, Sizes
from epcheck.checks.device_meter import meter_of
from epcheck.checks.isolation import compiling, leaks, racing
from epcheck.checks.isolation.live_sessions import SessionTracker, TrackedSession, track_sessions
from epcheck.checks.isolation.metrics import IsolationMetrics
from epcheck.checks.isolation.racing import RaceThread
from epcheck.checks.outcomes import stop
from epcheck.checks.rebuilds.cache_folder import DAMAGES, Damage
from epcheck.model.types import Model, Step
from epcheck.processes.native_log import without_source_locations
from epcheck.records.messages import Options, ResourceUsage
from epcheck.records.results import Verdict

__tracebackhide__ = True


@dataclass(frozen=True, eq=False)
class LiveSession:
    """A session that stays open in a `Process` until it is closed."""

    _tracker: SessionTracker
    _session: TrackedSession

    def __str__(self) -> str:
        return str(self._session)

    def run(self, step: int = 0) -> dict[str, Any]:
        """Runs the step with this index, and returns the outputs by name.

        It fails if the answer is wrong only in this process, or an earlier output has changed.
        """
        return self._tracker.run(self._session, step)

    def close(self) -> None:
        """Destroys the session. It fails if that changes an output that was returned earlier."""
        self._tracker.close(self._session)


@dataclass(frozen=True)
class Compiled:
    """A model that the provider has compiled into EPContext nodes."""

    _original: Model
    _steps: Sequence[Step]
    path: Path

    def damage(self, how: Damage = "truncated") -> None:
        """Damages the files that the provider keeps beside the compiled model."""
        files = [f for f in self.path.parent.rglob("*") if f.is_file() and f != self.path]
        if not files:
            stop(Verdict("not_run", "the provider keeps nothing beside its compiled model"))
        for file in files:
            file.write_bytes(DAMAGES[how](file.read_bytes()))


class Process:
    """A process on a target, in which every answer is judged and every returned output watched."""

    def __init__(self, tracker: SessionTracker) -> None:
        self._tracker, self._group, self._pending = tracker, tracker.group, tracker.pending

    def open(
        self, model: Model, /, *, options: Options | None = None, **dims: Sizes
    ) -> LiveSession:
        """Creates a session. `options` are laid over the target's, and `dims` size its steps."""
        spec = self._group.new_spec(model.session_path, options)
        steps = self._tracker.context.steps(model, (), dims)
        return LiveSession(self._tracker, self._tracker.open(spec, model, steps))

    def running(self, session: LiveSession, step: int = 0) -> RaceThread:
        """A thread for `race` that runs one step of the session."""
        return racing.new_thread(self._tracker, "run", session._session, step)

    def opening(self, like: LiveSession, step: int = 0) -> RaceThread:
        """A thread for `race` that creates a session like this one, runs it and destroys it."""
        return racing.new_thread(self._tracker, "open", like._session, step)

    def copying(self, session: LiveSession, step: int = 0) -> RaceThread:
        """A thread for `race` that copies the inputs of a step to new device memory, and back."""
        return racing.new_thread(self._tracker, "copy", session._session, step)

    def race(self, *threads: RaceThread, locked: bool = False, attempts: int = 2) -> None:
        """Checks that each thread gets its own answers. If `locked`, their calls take turns."""
        racing.race(self._tracker, threads, locked, attempts)

    def cycle(self, model: Model, /, *, heap_budget: int = leaks.HEAP_BUDGET) -> None:
        """Checks for leaks: creates, runs and destroys sessions until the growth is clear."""
        session = self.open(model, options=self._engine_cache_options())
        session.run()
        session.close()
        spec, feeds, dry = session._session.spec, session._session.steps[0].feeds, self._tracker.dry
        meter = meter_of(self._tracker.context)
        readings: list[ResourceUsage] = []
        while not leaks.has_settled(readings, heap_budget, dry):
            response = self._group.cycle(spec, feeds, leaks.CYCLES_PER_READING, meter)
            readings.append(self._tracker.value_of(response))
        self._pending.add(leaks.judge(readings, heap_budget, dry))

    def register_again(self) -> None:
        """Closes every session, unregisters the target's plugin libraries, and registers them."""
        self._require_plugin()
        self._tracker.close_all()
        self._tracker.value_of(self._group.register_again())
        self._tracker.events.append("registering the library again")

    def register_twice(self) -> None:
        """Registers the plugin libraries under a second name too, then drops that name."""
        self._require_plugin()
        refusals = self._tracker.value_of(self._group.register_second_name())
        self._tracker.events.append("dropping the library's second name")
        if refusals:
            why = without_source_locations(refusals[0])
            self._pending.metrics |= IsolationMetrics(second_name_refused=why).as_dict()
            self._pending.add(Verdict("unsupported", f"the library refuses a second name: {why}"))

    def compile(self, model: Model, /, *, embed: bool = True) -> Compiled:
        """Has the provider compile the model, and moves the result as a deployment would."""
        steps = self._tracker.context.steps(model)
        return Compiled(model, steps, compiling.compile_model(self._tracker, model, embed))

    def load(self, compiled: Compiled, /) -> LiveSession:
        """Creates a session of a compiled model, which must give the original model's answers."""
        spec, original = self._group.new_spec(compiled.path), compiled._original
        self._tracker.events.append(f"asking to load the compiled {original.name}")
        return LiveSession(self._tracker, self._tracker.open(spec, original, compiled._steps))

    def load_or_refuse(self, compiled: Compiled, /) -> None:
        """Checks that a damaged compiled model gives either the right answer or an error."""
        compiling.check_damaged(self._tracker, compiled.path, compiled._original, compiled._steps)

    def _require_plugin(self) -> None:
        """Ends the test if the target has no plugin library. The process won't be reused."""
        self._group.tainted = True
        setup = self._group.worker.start().value
        if setup and not any(provider.plugin for provider in (setup, *setup.later_members)):
            stop(Verdict("not_run", "needs a provider in a plugin library"))

    def _engine_cache_options(self) -> dict[str, str]:
        """The options that cache engines in a new folder, so that TensorRT builds only once."""
        worker = self._group.worker
        if worker.provider.engine_glob is None:
            return {}
        usual = worker.options(None).items()
        return dict(worker.options(self._tracker.new_folder()).items() - usual)


@contextlib.contextmanager
def open_process(context: CheckContext, fresh: bool = False) -> Iterator[Process]:
    """Implements `Target.process`."""
    with track_sessions(context, fresh) as tracker:
        yield Process(tracker)

"""Sessions and plugin libraries that come and go."""

from epcheck.checks.isolation import leaks
from epcheck.checks.isolation.live_sessions import Sessions
from epcheck.checks.outcomes import stop
from epcheck.model.types import Model
from epcheck.processes.native_log import without_source_locations
from epcheck.records.messages import ResourceUsage
from epcheck.records.results import Verdict

__tracebackhide__ = True


class Lifecycle(Sessions):
    def cycle(self, model: Model, /, *, heap_budget: int = leaks.HEAP_BUDGET) -> None:
        """Create, run and destroy sessions until the process stops growing, or plainly won't."""
        session = self.open(model, options=self._with_engines())
        session.run()
        session.close()
        readings: list[ResourceUsage] = []
        while not leaks.settled(readings, heap_budget, self._dry):
            answer = self._group.cycle(session._session_spec, session._steps[0].feeds, leaks.BLOCK)
            readings.append(self._value(answer))
        self._pending.add(leaks.judge(readings, heap_budget, self._dry))

    def register_again(self) -> None:
        """Close every session, unregister the target's plugin libraries, and register them anew."""
        self._needs_a_plugin()
        self._finish()
        self._value(self._group.register_again())
        self._events.append("registering the library again")

    def register_twice(self) -> None:
        """Register the libraries under a second name too, then drop that name."""
        self._needs_a_plugin()
        refusals = self._value(self._group.lend_plugins())
        self._events.append("dropping the library's second name")
        if refusals:
            why = self._pending.metrics["second_name_refused"] = without_source_locations(
                refusals[0]
            )
            self._pending.add(Verdict("unsupported", f"the library refuses a second name: {why}"))

    def _needs_a_plugin(self) -> None:
        self._group.spoilt = True
        prepared = self._group.worker.start().value
        if prepared and not any(each.plugin for each in (prepared, *prepared.behind)):
            stop(Verdict("not_run", "needs a provider in a plugin library"))

    def _with_engines(self) -> dict[str, str]:
        """So that TensorRT builds once, not in every cycle."""
        worker = self._group.worker
        if worker.provider.engine_glob is None:
            return {}
        usual = worker.options(None).items()
        cached = worker.options(self._new_folder()).items()
        return dict(cached - usual)

"""What a worker remembers between requests. One process serves one target."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from epcheck.records.messages import LOG_WARNING, DriverActivity, Options, Stack

if TYPE_CHECKING:
    from epcheck.dry import Driver
    from epcheck.worker.plugins import Plugin


@dataclass
class WorkerState:
    """The providers that the worker has loaded, and the sessions that it has open."""

    provider: str | None = None
    other_providers: tuple[str, ...] = ()
    """The providers of a stack's other members."""
    plugins: dict[str, Plugin] = field(default_factory=dict)
    """The registered plugins by their names in a `Stack`, in order of priority."""
    run_log_severity: int = LOG_WARNING
    session_options: Options = field(default_factory=dict)
    custom_op_libraries: tuple[str, ...] = ()
    custom_op_holder: Any = None
    """Session options that keep those libraries loaded."""
    driver: Driver | None = None
    """The dry driver, which stands in for a GPU's libraries, if one is installed."""
    session: Any = None
    """The current session of `sessions.load`, `run` and `unload`."""
    skips_runs: bool = False
    """True if `sessions.run` is to leave the current session alone."""
    idle_session: Any = None
    """A session that keeps the provider's device open between the sessions of a suite."""
    builder_session: Any = None
    """A session that keeps the provider's engine builder loaded."""
    open_sessions: dict[int, Any] = field(default_factory=dict)
    """The sessions of the `isolation` check, which are open together, by key."""
    kept_outputs: list[tuple[str, Any, Any]] = field(default_factory=list)
    """The outputs of `open_sessions`, each as a label, the array and a copy of it."""
    stack_for_calls: Stack = ()
    """The providers that `open_session` uses."""

    @property
    def first_plugin(self) -> Plugin | None:
        return next(iter(self.plugins.values()), None)

    def provider_of(self, entry: str) -> str:
        """ONNX Runtime's name for the provider that a `Stack` calls `entry`."""
        return str(self.plugins[entry].device.ep_name) if entry in self.plugins else entry

    def take_driver_activity(self) -> DriverActivity | None:
        """What the dry driver has counted since the last call. None without a dry driver."""
        if self.driver is None:
            return None
        report = self.driver.take_report()
        return DriverActivity(
            report.builds,
            report.engine_loads,
            report.kernel_launches,
            report.limits,
            report.engines_run,
            report.uncertain_operators,
        )


STATE = WorkerState()

"""What a worker remembers between requests. One process serves one target."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from epcheck.records.messages import DriverActivity, Options, Stack

if TYPE_CHECKING:
    from epcheck.dry import Driver
    from epcheck.worker.plugins import Plugin


@dataclass
class WorkerState:
    provider: str | None = None
    behind: tuple[str, ...] = ()
    """The providers of a stack's other members."""
    plugins: dict[str, Plugin] = field(default_factory=dict)
    """By their names in a `Stack`, in order of priority."""
    run_log_severity: int = 2
    session_options: Options = field(default_factory=dict)
    driver: Driver | None = None
    session: Any = None
    anchor: Any = None
    """An idle session, which keeps the provider's device open between those of a suite."""
    live: dict[int, Any] = field(default_factory=dict)
    """Sessions that are alive together."""
    held: list[tuple[str, Any, Any]] = field(default_factory=list)
    """Their outputs, each with a label and a copy."""
    stack_for_calls: Stack = ()

    @property
    def plugin_device(self) -> Any:
        """The first plugin's."""
        return next((plugin.device for plugin in self.plugins.values()), None)

    @property
    def plugin_library(self) -> str | None:
        return next((plugin.path for plugin in self.plugins.values()), None)

    def provider_of(self, entry: str) -> str:
        return str(self.plugins[entry].device.ep_name) if entry in self.plugins else entry

    def take_driver_activity(self) -> DriverActivity | None:
        if self.driver is None:
            return None
        report = self.driver.take_report()
        return DriverActivity(
            report.builds,
            report.engine_loads,
            report.kernel_launches,
            report.limits,
            report.engines_run,
        )


STATE = WorkerState()

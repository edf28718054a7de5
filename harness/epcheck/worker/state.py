"""What a worker remembers between requests. One process serves one target."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from epcheck.records.messages import DriverActivity, Stack

if TYPE_CHECKING:
    from epcheck.dry import Driver


@dataclass
class State:
    provider: str | None = None
    plugin_device: Any = None
    plugin_library: str | None = None
    run_log_severity: int = 2
    driver: Driver | None = None
    session: Any = None
    stack_for_calls: Stack = ()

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


STATE = State()

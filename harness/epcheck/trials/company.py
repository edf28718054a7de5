"""Sessions that keep each other company in one process, each seen as a trial of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from epcheck.records.messages import CPU, Job, Options, Stack
from epcheck.records.observations import Phase, Stage, Trial
from epcheck.runner.worker import Exchange, request
from epcheck.trials import evidence
from epcheck.trials.session import lost_provider, placement_of
from epcheck.trials.station import Feeds, Limits, Station

# An attempt at a race that takes this long has hung. A busy machine must fit in it.
_HUNG_SECONDS, _HUNG_CALLS = 30.0, 100


@dataclass(frozen=True)
class Guest:
    """How a session is created."""

    key: int
    model: Path
    options: Options
    optimize: bool = True
    behind_cpu: bool = False


class Company:
    """Trouble comes back in the trial. Only after an error is the process still there."""

    def __init__(self, station: Station, limits: Limits) -> None:
        self.station, self._limits = station, limits
        self.seen = Trial(station.provider_name, station.spec.dry)
        """With the dry driver's account of every request so far."""
        self.spoilt = False
        """What was done in the process may have left damage that hasn't shown yet."""

    def open(self, guest: Guest) -> Trial:
        arguments = guest.key, str(guest.model), self.stack(guest), guest.optimize
        answer = self._ask("load", "live.open_", *arguments)
        if trouble := answer.trouble or lost_provider(self.station, answer, "load"):
            return replace(self.seen, trouble=trouble)
        return replace(
            self.station.placed(placement_of(answer)),
            load=Stage(answer.value.seconds),
            copies=evidence.copies(answer.log),
        )

    def run(self, guest: Guest, opened: Trial, feeds: Feeds, label: str) -> Trial:
        answer = self._ask("run", "live.run", guest.key, dict(feeds), label)
        if answer.trouble:
            return replace(opened, trouble=answer.trouble, driver=self.seen.driver)
        return with_outputs(opened, answer.value.outputs)

    def alone(self, guest: Guest, feeds: Feeds) -> Trial:
        """The same session in a process that has never had another."""
        station = Station(self.station.spec)
        try:
            company = Company(station, self._limits)
            opened = company.open(guest)
            return opened if opened.trouble else company.run(guest, opened, feeds, "")
        finally:
            station.close()

    def overwritten(self) -> Exchange:
        return self._ask("teardown", "live.overwritten")

    def close(self, guest: Guest) -> Exchange:
        return self._ask("teardown", "live.close", guest.key)

    def forget(self) -> Exchange:
        return self._ask("teardown", "live.forget")

    def cycle(self, guest: Guest, feeds: Feeds, times: int) -> Exchange:
        arguments = str(guest.model), self.stack(guest), dict(feeds), times
        return self._ask("run", "live.cycle", *arguments)

    def compile(self, guest: Guest, path: Path, embed: bool) -> Exchange:
        return self._ask(
            "load", "live.compile_", str(guest.model), self.stack(guest), str(path), embed
        )

    def register_again(self) -> Exchange:
        return self._ask("teardown", "live.register_again")

    def lend_plugins(self) -> Exchange:
        return self._ask("teardown", "live.lend_plugins")

    def rehearse(self, job: Job) -> Exchange:
        """Its outputs and seconds with no other thread at work."""
        return self._ask("run", "overlap.alone", job)

    def race(
        self, seed: int, jobs: Sequence[Job], rehearsed: Sequence[Exchange], locked: bool
    ) -> Exchange:
        expected, seconds = zip(*(answer.value for answer in rehearsed), strict=True)
        limit = min(self._limits.run, _HUNG_SECONDS) + _HUNG_CALLS * max(seconds)
        arguments = seed, list(jobs), expected, locked
        return self._ask("run", "overlap.attempt", *arguments, limit=min(limit, self._limits.build))

    def stack(self, guest: Guest) -> Stack:
        stack = self.station.stack(guest.options)
        if not guest.behind_cpu:
            return stack
        return ((CPU, {}), *(entry for entry in stack if entry[0] != CPU))

    def _ask(self, phase: Phase, function: str, *args: object, limit: float = 0.0) -> Exchange:
        may_build = phase == "load" or (phase == "run" and self.station.provider.may_compile)
        limit = limit or (self._limits.build if may_build else self._limits.run)
        # As a run, so that a process which has died is not replaced by one without the sessions.
        answer = self.station.worker.ask(request(f"worker.{function}", *args), "run", limit)
        if answer.driver:
            self.seen = replace(self.seen, driver=(*self.seen.driver, answer.driver))
        trouble = answer.trouble
        self.spoilt |= trouble is not None
        if trouble and trouble.phase != "start":
            return replace(answer, trouble=replace(trouble, phase=phase))
        return answer


def with_outputs(opened: Trial, outputs: dict[str, Any]) -> Trial:
    return replace(opened, runs=(Stage(0.0, outputs=outputs),))

"""A target's long-lived worker, and one session's way through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epcheck.providers import provider_for
from epcheck.records.messages import CANNOT_CARRY, DriverActivity, Options, Prepared, Request, Setup
from epcheck.records.observations import Phase, Stage, Trial, Trouble
from epcheck.records.targets import TargetSpec
from epcheck.runner import native_log
from epcheck.runner.worker import Exchange, Worker, request
from epcheck.trials import evidence
from epcheck.trials.engine_cache import Engines

Feeds = Mapping[str, Any]


@dataclass(frozen=True)
class Limits:
    """Seconds for one run, and for anything that may build an engine."""

    run: float = 120.0
    build: float = 1800.0


class Station:
    def __init__(self, spec: TargetSpec) -> None:
        self.spec = spec
        self.provider = provider = provider_for(spec)
        setup = Setup(
            spec.provider,
            spec.library,
            spec.package,
            spec.device,
            provider.dry_family if spec.dry else None,
            provider.native_parts,
            provider.default_log_severity,
        )
        env = {**provider.environment(spec), **spec.env}
        self.worker = Worker(spec.python, env, request("worker.prepare.prepare", setup))

    @property
    def provider_name(self) -> str:
        """A plugin's is known only once its library is loaded."""
        prepared: Prepared | None = self.worker.startup.value
        return prepared.provider if prepared else self.spec.provider or ""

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
    ) -> Trial:
        """Create a session, run each of `feeds` in order, and tear it down.

        `repeat` then runs the steps again, to learn their steady times.
        """
        session = _Session(self, limits, engines)
        try:
            session.load(model, options, optimize, disabled)
            for step, values in enumerate(feeds):
                session.run(step, values)
            if repeat:
                session.time_again(feeds)
            session.unload()
        except _StoppedError:
            # An error can poison the device's context for every later session.
            if session.seen.load or self.provider.device_memory:
                self.close()
        return replace(session.seen, provider=self.provider_name)

    def close(self) -> None:
        self.worker.stop()


class _StoppedError(Exception):
    """The session can't go on; the reason is in its trial."""


class _Session:
    def __init__(self, station: Station, limits: Limits, engines: Engines | None) -> None:
        self._station, self._limits, self._engines = station, limits, engines
        self._previous_shapes: object = None
        self.seen = Trial("", station.spec.dry, cold=engines is None or engines.empty)

    def load(
        self, model: str | bytes, options: Options, optimize: bool, disabled: tuple[str, ...]
    ) -> None:
        stack = self._station.provider.stack(self._station.spec, options)
        message = request("worker.sessions.load", model, stack, optimize, disabled)
        answer = self._ask(message, "load", self._limits.build)
        self.seen = replace(
            self.seen,
            load=self._stage(answer),
            placement=next(iter(evidence.placements(answer.log)), None),
            copies=evidence.copies(answer.log),
        )

    def run(self, step: int, feeds: Feeds) -> None:
        answer = self._run(step, feeds)
        stage = replace(self._stage(answer), outputs=answer.value.outputs)
        self.seen = replace(self.seen, runs=(*self.seen.runs, stage))

    def time_again(self, feeds: Sequence[Feeds]) -> None:
        # Twice each, as a provider may remember only the last shape.
        steady = tuple(
            min(self._run(step, values).value.seconds for _ in range(2))
            for step, values in enumerate(feeds)
        )
        self.seen = replace(self.seen, steady_seconds=steady)

    def unload(self) -> None:
        self._ask(request("worker.sessions.unload"), "teardown", self._limits.run)

    def _run(self, step: int, feeds: Feeds) -> Exchange:
        shapes = {name: _what_a_build_depends_on(value) for name, value in feeds.items()}
        may_build = self._station.provider.may_compile and shapes != self._previous_shapes
        self._previous_shapes = shapes
        limit = self._limits.build if may_build else self._limits.run
        return self._ask(request("worker.sessions.run", dict(feeds)), "run", limit, step)

    def _ask(
        self, message: Request, phase: Phase, limit: float, step: int | None = None
    ) -> Exchange:
        answer = self._station.worker.ask(message, phase, limit)
        if phase == "load":
            self.seen = replace(self.seen, passes=evidence.passes(answer.log))
        if self.seen.dry:
            self.seen = replace(
                self.seen, driver=(*self.seen.driver, answer.driver or DriverActivity())
            )
        trouble = answer.trouble or self._lost_provider(answer, phase)
        if trouble and trouble.message.startswith(CANNOT_CARRY):
            # The model's signature is refused, and the provider has run nothing.
            trouble, step = replace(trouble, phase="load"), None
        if trouble:
            self.seen = replace(self.seen, trouble=replace(trouble, step=step))
            raise _StoppedError
        return answer

    def _lost_provider(self, answer: Exchange, phase: Phase) -> Trouble | None:
        wanted = self._station.provider_name
        if answer.value is None or wanted in answer.value.providers:
            return None
        text = f"ONNX Runtime dropped {wanted} and fell back to {answer.value.providers[0]}"
        complaints = [entry for entry in native_log.entries(answer.log) if entry.level in "WE"]
        if complaints:
            text += f": {min(complaints, key=lambda entry: entry.level).text}"
        return Trouble("error", phase, text, log_tail=native_log.tail(answer.log))

    def _stage(self, answer: Exchange) -> Stage:
        written = self._engines.take_written() if self._engines else None
        return Stage(answer.value.seconds, self._station.provider.builds(answer.log), written)


def _what_a_build_depends_on(value: Any) -> object:
    if not isinstance(value, np.ndarray):
        return None
    # The values of a small integer tensor may be a shape.
    is_shape = value.dtype.kind == "i" and value.ndim <= 1 and value.size <= 8
    return value.tolist() if is_shape else value.shape

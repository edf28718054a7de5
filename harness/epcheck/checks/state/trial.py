"""What the parts of the `state` check share while they run one model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.checks.context import CheckContext
from epcheck.checks.isolation.session_group import with_outputs
from epcheck.checks.parity.judge import compare_outputs
from epcheck.checks.state import faults
from epcheck.checks.state.faults import Fault, Outputs
from epcheck.checks.state.judge import StateObservation
from epcheck.execution.executor import repeating_is_cheap
from epcheck.execution.record_builder import RecordBuilder
from epcheck.model.types import Model, Step
from epcheck.records.messages import Request, Stack
from epcheck.records.results import Verdict

__tracebackhide__ = True


@dataclass
class Trial:
    """One model in the check's own worker, with its main session open."""

    context: CheckContext
    session: RecordBuilder
    stack: Stack
    model: Model
    steps: Sequence[Step]
    seen: StateObservation
    alone: dict[int, Outputs] = field(default_factory=dict)
    """By step, the main session's first outputs, with which later ones are compared."""
    activity: tuple[str, str] = ("history", "")
    """The fault that is being looked for and how, in case the worker fails."""

    def ask(self, message: Request, limit: float | None = None) -> Any:
        """Returns the worker's answer to a request. A failure raises `SessionStoppedError`."""
        return self.session.ask(message, 0, may_build=True, limit=limit).value

    def feeds(self, step: int) -> dict[str, Any]:
        return dict(self.steps[step].feeds)

    def shapes(self, step: int) -> list[object]:
        return [getattr(value, "shape", None) for value in self.steps[step].feeds.values()]

    def repeatable_steps(self) -> list[int]:
        """The steps that may take turns: of one shape, if each change of shape costs a build."""
        steps = range(len(self.steps))
        rebuilds = any(run.builds for run in self.seen.record.runs[1:])
        if not rebuilds or repeating_is_cheap(self.context.worker):
            return list(steps)
        return [step for step in steps if self.shapes(step) == self.shapes(0)]

    def add(self, fault: Fault | None) -> None:
        if fault:
            self.seen.faults.append(fault)

    def difference(
        self,
        name: str,
        step: int,
        outputs: tuple[Outputs, Outputs],
        runs: tuple[str, str],
        model: Model | None = None,
    ) -> Fault | None:
        """The fault if two runs of a step differ. `model` is the twin, for runs of that."""
        fault = faults.of_difference(
            name, outputs, runs, lambda each, names: self.parity(model, step, each, names)
        )
        return fault and replace(fault, metrics={**fault.metrics, "step": step})

    def parity(self, model: Model | None, step: int, outputs: Outputs, names: list[str]) -> Verdict:
        """Holds the named outputs of one run to the oracle's answer."""
        context, model = self.context, model or self.model
        steps = [replace(self.steps[step], expected=None)]
        [answer] = context.answer(model, steps)
        keys = [answer[name].unordered or (0, name) for name in names]
        judged = {name: answer[name] for name in (*names, *(key for _, key in keys))}
        record = with_outputs(self.seen.record, dict(outputs)).but(stack=())
        override = context.settings.override_for(model.name, context.name)
        return compare_outputs(record, steps, (judged,), context.precision, override, f"run {step}")


def with_second_step(steps: Sequence[Step]) -> Sequence[Step]:
    """Adds to a lone step one with its first float tensor reversed, so that two threads differ."""
    if len(steps) == 1:
        for name, value in steps[0].feeds.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 1:
                feeds = {**steps[0].feeds, name: np.flip(value).copy()}
                return [*steps, Step(feeds, steps[0].dims)]
    return steps

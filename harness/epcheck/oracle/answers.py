"""What each output should be: as stored, else as independent sources agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from epcheck.corpus.model import Model, Step
from epcheck.oracle.compare import compare
from epcheck.records.observations import Trial
from epcheck.records.targets import Precision
from epcheck.runner.native_log import without_source_locations
from epcheck.runner.worker import Exchange, request
from epcheck.trials.station import Limits, Station

Source = Literal["stored outputs", "onnx.reference", "the CPU provider"]

_RANDOM_OPS = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
}


@dataclass(frozen=True)
class Wanted:
    """One output at one step."""

    value: Any = None
    source: Source | None = None
    doubt: str | None = None
    """Why the value can't be relied on."""
    firm_shape: bool = True
    """Its type and shape hold even so."""


Answer = tuple[dict[str, Wanted], ...]


class Oracle:
    """Remembers the last case, which every target then asks about."""

    def __init__(self, cpu: Station, limits: Limits) -> None:
        self._cpu = cpu
        # A short limit for the provider is no reason to give up on the right answer.
        self._limits = Limits(max(limits.run, Limits().run), max(limits.build, Limits().build))
        self._case: tuple[Model, Sequence[Step]] | None = None
        self._unoptimized: Trial | None = None
        self._answer: Answer | None = None

    def answer(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        self._turn_to(model, steps)
        if self._answer is None:
            self._answer = self._work_out(model, steps)
        return self._answer

    def refusal(self, model: Model, steps: Sequence[Step], step: int) -> str | None:
        """Why a step's inputs don't suit the model, if no source can run them."""
        self._turn_to(model, steps)
        if steps[step].expected:
            return None
        trouble = self._on_cpu(model, steps).trouble
        if trouble is None or trouble.step is None or trouble.step > step:
            return None
        if self._on_reference(model, steps[trouble.step : trouble.step + 1]).trouble is None:
            return None
        return without_source_locations(trouble.message)

    def loads(self, model: Model) -> bool:
        """Whether the CPU provider takes the model, with optimizations off."""
        return (
            self._cpu.trial(str(model.path), [], {}, self._limits, optimize=False).load is not None
        )

    def _turn_to(self, model: Model, steps: Sequence[Step]) -> None:
        if self._case is None or self._case[0] is not model or self._case[1] is not steps:
            self._case, self._unoptimized, self._answer = (model, steps), None, None

    def _work_out(self, model: Model, steps: Sequence[Step]) -> Answer:
        names = [output.name for output in model.outputs]
        answer = tuple(
            {name: Wanted(value, "stored outputs") for name, value in (step.expected or {}).items()}
            for step in steps
        )
        if any(name not in known for known in answer for name in names):
            reference, cpu = self._on_reference(model, steps), self._on_cpu(model, steps)
            for index, known in enumerate(answer):
                for name in names:
                    known.setdefault(name, _agreed(reference, cpu, index, name))
        if random := sorted(_RANDOM_OPS.intersection(model.ops)):
            doubt = f"{random[0]} has no right value"
            return tuple(
                {name: Wanted(doubt=doubt, firm_shape=False) for name in names} for _ in steps
            )
        return answer

    def _on_cpu(self, model: Model, steps: Sequence[Step]) -> Trial:
        if self._unoptimized is None:
            feeds = [step.feeds for step in steps]
            self._unoptimized = self._cpu.trial(
                str(model.path), feeds, {}, self._limits, optimize=False
            )
        return self._unoptimized

    def _on_reference(self, model: Model, steps: Sequence[Step]) -> Exchange:
        feeds = [dict(step.feeds) for step in steps]
        message = request("oracle.reference.evaluate", str(model.path), feeds)
        return self._cpu.worker.ask(message, "call", self._limits.run)


def _agreed(reference: Exchange, cpu: Trial, step: int, name: str) -> Wanted:
    """Each source has bugs, so neither overrules the other."""
    on_cpu = cpu.runs[step].outputs if step < len(cpu.runs) else None
    if reference.trouble:
        if on_cpu is not None:
            return Wanted(on_cpu[name], "the CPU provider")
        why = reference.trouble.message.splitlines()[0]
        return Wanted(
            doubt=f"neither the CPU provider nor onnx.reference runs it ({why})", firm_shape=False
        )
    value = reference.value[step][name]
    if on_cpu is not None and (seen := compare(on_cpu[name], value)).difference:
        doubt = (
            f"the CPU provider without optimizations and onnx.reference disagree: {seen.difference}"
        )
        return Wanted(value, "onnx.reference", doubt, firm_shape=not seen.structural)
    return Wanted(value, "onnx.reference")

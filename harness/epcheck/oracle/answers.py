"""The oracle as the checks see it."""

from collections.abc import Sequence
from typing import Any

from epcheck.corpus.datasets import contradiction
from epcheck.corpus.model import Model, Step
from epcheck.oracle.cache import AnswerCache
from epcheck.oracle.stored import with_stored
from epcheck.oracle.wanted import Answer, Wanted, from_plain
from epcheck.records.targets import Precision
from epcheck.runner.native_log import without_source_locations
from epcheck.runner.worker import request
from epcheck.trials.station import Limits, Station


class Oracle:
    """Remembers the last case, which every target then asks about."""

    def __init__(self, cpu: Station, limits: Limits) -> None:
        self._cpu = cpu
        # A short limit for the provider is no reason to give up on the right answer.
        self._limits = Limits(max(limits.run, Limits().run), max(limits.build, Limits().build))
        self._cache = AnswerCache()
        self._case: tuple[Model, Sequence[Step]] | None = None
        self._answers: dict[Precision, Answer] = {}

    def answer(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        """Each output at each step, for a target that computes float32 in `precision`."""
        if self._case is None or self._case[0] is not model or self._case[1] is not steps:
            self._case, self._answers = (model, steps), {}
        if precision not in self._answers:
            self._answers[precision] = tuple(
                with_stored(computed, step.expected or {}, precision)
                for computed, step in zip(
                    self._computed(model, steps, precision), steps, strict=True
                )
            )
        return self._answers[precision]

    def refusal(self, model: Model, steps: Sequence[Step], step: int) -> str | None:
        """Why a step's inputs don't suit the model, if the CPU and the spec both reject them."""
        # Stored outputs show that something has run them, unless the data contradicts itself.
        if steps[step].expected and not contradiction(model.inputs, steps[step]):
            return None
        feeds = [steps[step].feeds]
        trouble = self._cpu.trial(str(model.path), feeds, {}, self._limits, optimize=False).trouble
        if trouble is None or trouble.phase != "run":
            return None
        outputs = self._computed(model, [steps[step]], "fp32")[0].values()
        undefined = any(wanted.doubt or wanted.open_because for wanted in outputs)
        return without_source_locations(trouble.message) if undefined else None

    def loads(self, model: Model) -> bool:
        """Whether the CPU provider takes the model, with optimizations off."""
        trial = self._cpu.trial(str(model.path), [], {}, self._limits, optimize=False)
        return trial.load is not None

    def _computed(self, model: Model, steps: Sequence[Step], precision: Precision) -> Answer:
        feeds = [dict(step.feeds) for step in steps]
        entry = self._cache.path_for((model.digest, feeds, precision))
        plain: list[dict[str, Any]] | None = self._cache.read(entry)
        if plain is None:
            # Should the CPU provider crash on a node, the other sources can still answer.
            for ask_cpu in True, False:
                message = request(
                    "oracle.engine.evaluate", str(model.path), feeds, precision, ask_cpu
                )
                reply = self._cpu.worker.ask(message, "call", self._limits.build)
                if reply.trouble is None or reply.trouble.kind != "crash":
                    break
            if reply.trouble:
                why = reply.trouble.message.splitlines()[0]
                unknown = Wanted(doubt=f"the float64 evaluation failed: {why}")
                return tuple({output.name: unknown for output in model.outputs} for _ in steps)
            plain = reply.value
            self._cache.write(entry, plain)
        return tuple(
            {name: from_plain(each) for name, each in step.items()} for step in plain or ()
        )

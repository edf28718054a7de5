"""Drops runs and nodes for as long as the same failure holds."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import onnx

from epcheck.corpus import native
from epcheck.corpus.model import Model, Step
from epcheck.diagnose import drafts
from epcheck.diagnose.blame import Finding
from epcheck.diagnose.failure import Failure, is_slight
from epcheck.diagnose.lab import Lab
from epcheck.diagnose.locate import Location
from epcheck.diagnose.minimal import minimal
from epcheck.diagnose.surgery import Draft, Graph, Values
from epcheck.errors import InputError
from epcheck.trials.attempts import OFF, Optimizer


class Shrinker:
    def __init__(self, lab: Lab, failure: Failure, finding: Finding) -> None:
        self._lab, self._finding, self._original = lab, finding, failure
        self._yardstick = failure.verdict
        self.best = failure
        """The smallest so far. It is always one that was seen to fail."""

    def shrink(self, graph: Graph, location: Location) -> None:
        steps, values = self._fewer_runs(location.values)
        if self._around(graph, location, steps, values):
            self._yardstick = self.best.verdict
        else:
            self._fewer_nodes(graph, steps)
        while self._once_more():
            pass
        self._fewer_runs(())

    def _fewer_runs(self, values: Values) -> tuple[Sequence[Step], Values]:
        failure = self.best
        every, last, name = failure.steps, failure.step or 0, failure.output
        kept = list(range(len(every)))

        def holds(earlier: list[int]) -> bool:
            trying = [*earlier, last]
            if trying != kept and self._holds(failure.model, [every[i] for i in trying], name):
                kept[:] = trying
            return trying == kept

        if every and not holds([]) and holds(list(range(last))):
            minimal(range(last), holds)
        return self.best.steps, [values[i] for i in kept] if values else ()

    def _around(self, graph: Graph, at: Location, steps: Sequence[Step], values: Values) -> bool:
        """Keeps the node that was found wrong, so as not to end up at another fault."""
        if (node := at.node) is None:
            return False

        def holds(others: list[int]) -> bool:
            return self._takes(graph.part([*others, node], steps, values), at.output)

        if holds([]):
            return True
        before = graph.ancestors(graph.results(node))[:-1]
        if not holds(before):
            return False
        minimal(before, holds)
        return True

    def _fewer_nodes(self, graph: Graph, steps: Sequence[Step]) -> None:
        values = drafts.neutral_values(self._lab, graph, steps)

        def holds(keep: list[int]) -> bool:
            return self._takes(graph.part(keep, steps, values))

        keep, output = list(range(len(graph.nodes))), self.best.output
        needed = graph.ancestors([output]) if output else keep
        minimal(needed if needed != keep and holds(needed) else keep, holds)

    def _once_more(self) -> bool:
        """Takes out one node that only hands a tensor on, or opens the local functions."""
        if not self._lab.affords():
            return False
        graph, steps = Graph(onnx.load(self.best.model.path)), self.best.steps
        plain = tuple(Step(step.feeds, step.dims) for step in steps)
        if graph.proto.functions:
            with contextlib.suppress(native.NativeError):
                inlined = native.inline_functions(graph.proto)
                if not inlined.functions and self._takes((inlined, plain)):
                    self._fewer_nodes(Graph(inlined), plain)
                    return True
        if len(graph.nodes) < 2:
            return False
        values = drafts.neutral_values(self._lab, graph, steps)
        places = range(len(graph.nodes))
        return any(self._takes(graph.bypassed(index, steps, values)) for index in places)

    def _takes(self, draft: Draft | None, output: str | None = None) -> bool:
        if draft is None or not self._lab.affords():
            return False
        before = self.best.model
        try:
            model = drafts.store(draft[0], before.name, self._lab.setting.scratch)
        except InputError:
            return False
        held = self._holds(model, draft[1], output)
        if (loser := before if held else model) is not self._original.model:
            drafts.discard(loser)
        return held

    def _holds(self, model: Model, steps: Sequence[Step], output: str | None) -> bool:
        """Without an `output` any may show a mismatch, as the one that did may be gone."""
        lab, best = self._lab, self.best
        step = best.step if best.step is None or len(steps) == len(best.steps) else len(steps) - 1
        sought = replace(best.verdict, metrics={"step": step, "output": output})
        candidate = replace(best, model=model, steps=steps, verdict=sought)
        seen = lab.rerun(candidate)
        if not (seen.same and seen.verdict):
            return False
        if output is None and is_slight(seen.verdict, self._yardstick):
            return False
        if not self._same_cause(candidate, seen.trial.fell_back):
            return False
        if not seen.trial.trouble or seen.trial.trouble.kind == "error":
            lab.restart()  # what earlier candidates left in the process may be the cause
            seen = lab.rerun(candidate)
        if seen.same and seen.verdict:
            self.best = replace(candidate, trial=seen.trial, verdict=seen.verdict)
        return seen.same

    def _same_cause(self, candidate: Failure, fell_back: bool) -> bool:
        """One mismatch or crash looks like another, so the blame must hold too."""
        lab, finding, kind = self._lab, self._finding, candidate.verdict.kind
        if finding.blame == "provider" and fell_back:
            return False
        if kind == "timeout":
            return True
        # A crash on inputs that surgery has made invalid is another matter.
        at = candidate.step if kind != "mismatch" else None
        if at is not None and lab.setting.oracle.refusal(candidate.model, candidate.steps, at):
            return False
        if cure := finding.metrics.get("disabled_optimizers"):
            return not lab.rerun(candidate, "target", Optimizer(disabled=tuple(cure))).same
        unoptimized: str | None = finding.metrics.get("reruns", {}).get("unoptimized")
        if unoptimized in ("same", "gone"):
            return lab.rerun(candidate, "target", OFF).outcome == unoptimized
        return True

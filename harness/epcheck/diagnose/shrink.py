"""Drops runs and nodes for as long as the same failure holds."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import onnx

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose import temp_models
from epcheck.diagnose.blame import BlameResult
from epcheck.diagnose.ddmin import minimal
from epcheck.diagnose.failure import is_slight
from epcheck.diagnose.locate import Location
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.subgraphs import Draft, GraphSlicer, Values
from epcheck.errors import InputError
from epcheck.execution.executor import NO_OPTIMIZER, Optimizer
from epcheck.model import native
from epcheck.model.types import Model, Step


class Shrinker:
    def __init__(self, rerunner: Rerunner, failure: ModelFailure, finding: BlameResult) -> None:
        self._rerunner, self._finding, self._original = rerunner, finding, failure
        self._yardstick = failure.verdict
        self.best = failure
        """The smallest so far. It is always one that was seen to fail."""

    def shrink(self, graph: GraphSlicer, location: Location) -> None:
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

    def _around(
        self, graph: GraphSlicer, at: Location, steps: Sequence[Step], values: Values
    ) -> bool:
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

    def _fewer_nodes(self, graph: GraphSlicer, steps: Sequence[Step]) -> None:
        values = temp_models.neutral_values(self._rerunner, graph, steps)

        def holds(keep: list[int]) -> bool:
            return self._takes(graph.part(keep, steps, values))

        keep, output = list(range(len(graph.nodes))), self.best.output
        needed = graph.ancestors([output]) if output else keep
        minimal(needed if needed != keep and holds(needed) else keep, holds)

    def _once_more(self) -> bool:
        """Takes out one node that only hands a tensor on, or opens the local functions."""
        if not self._rerunner.affords():
            return False
        graph, steps = GraphSlicer(onnx.load(self.best.model.path)), self.best.steps
        plain = tuple(Step(step.feeds, step.dims) for step in steps)
        if graph.proto.functions:
            with contextlib.suppress(native.NativeError):
                inlined = native.inline_functions(graph.proto)
                if not inlined.functions and self._takes((inlined, plain)):
                    self._fewer_nodes(GraphSlicer(inlined), plain)
                    return True
        if len(graph.nodes) < 2:
            return False
        values = temp_models.neutral_values(self._rerunner, graph, steps)
        places = range(len(graph.nodes))
        return any(self._takes(graph.bypassed(index, steps, values)) for index in places)

    def _takes(self, draft: Draft | None, output: str | None = None) -> bool:
        if draft is None or not self._rerunner.affords():
            return False
        before = self.best.model
        try:
            model = temp_models.store(draft[0], before.name, self._rerunner.setting.scratch)
        except InputError:
            return False
        held = self._holds(model, draft[1], output)
        if (loser := before if held else model) is not self._original.model:
            temp_models.discard(loser)
        return held

    def _holds(self, model: Model, steps: Sequence[Step], output: str | None) -> bool:
        """Without an `output` any may show a mismatch, as the one that did may be gone."""
        rerunner, best = self._rerunner, self.best
        step = best.step if best.step is None or len(steps) == len(best.steps) else len(steps) - 1
        sought = replace(best.verdict, metrics={"step": step, "output": output})
        candidate = replace(best, model=model, steps=steps, verdict=sought)
        seen = rerunner.rerun(candidate)
        if not (seen.same and seen.verdict):
            return False
        if output is None and is_slight(seen.verdict, self._yardstick):
            return False
        if not self._same_cause(candidate, seen.record.fell_back):
            return False
        if not seen.record.failure or seen.record.failure.kind == "error":
            rerunner.restart()  # what earlier candidates left in the process may be the cause
            seen = rerunner.rerun(candidate)
        if seen.same and seen.verdict:
            self.best = replace(candidate, record=seen.record, verdict=seen.verdict)
        return seen.same

    def _same_cause(self, candidate: ModelFailure, fell_back: bool) -> bool:
        """One mismatch or crash looks like another, so the blame must hold too."""
        rerunner, finding, kind = self._rerunner, self._finding, candidate.verdict.kind
        if finding.blame == "provider" and fell_back:
            return False
        if kind == "timeout":
            return True
        # A crash on inputs that surgery has made invalid is another matter.
        at = candidate.step if kind != "mismatch" else None
        if at is not None and rerunner.setting.oracle.refusal(candidate.model, candidate.steps, at):
            return False
        if cure := finding.metrics.get("disabled_optimizers"):
            return not rerunner.rerun(candidate, "target", Optimizer(disabled=tuple(cure))).same
        unoptimized: str | None = finding.metrics.get("reruns", {}).get("unoptimized")
        if unoptimized in ("same", "gone"):
            return rerunner.rerun(candidate, "target", NO_OPTIMIZER).outcome == unoptimized
        return True

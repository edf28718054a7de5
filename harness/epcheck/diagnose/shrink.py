"""Makes a failing model smaller, by dropping runs and nodes for as long as it fails the same."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import onnx

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.blame import BlameResult
from epcheck.diagnose.ddmin import minimize
from epcheck.diagnose.locate import Location
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.similarity import is_much_slighter
from epcheck.diagnose.temp_models import delete_model, reference_values, write_model
from epcheck.errors import InputError
from epcheck.execution.executor import NO_OPTIMIZER, Optimizer
from epcheck.model import native
from epcheck.model.subgraphs import GraphSlicer, Submodel, Values
from epcheck.model.types import Model, Step


class Shrinker:
    """Tries smaller and smaller versions of a failure, and keeps each that fails the same."""

    def __init__(self, rerunner: Rerunner, failure: ModelFailure, blamed: BlameResult) -> None:
        self._rerunner, self._blamed, self._original = rerunner, blamed, failure
        self._reference = failure.verdict
        """A much slighter mismatch than this verdict's counts as another failure."""
        self.best = failure
        """The smallest version so far. It has always been seen to fail."""

    def shrink(self, graph: GraphSlicer, location: Location) -> None:
        """Shrinks `best` until nothing more can go, or the time runs out."""
        kept = self._drop_runs()
        steps = self.best.steps
        values = [location.values[index] for index in kept] if location.values else []
        if self._drop_nodes_around(graph, location, steps, values):
            self._reference = self.best.verdict
        else:
            self._drop_nodes(graph, steps)
        while self._simplify_once():
            pass
        self._drop_runs()

    def _drop_runs(self) -> list[int]:
        """Drops the runs that the failure doesn't need, and returns the indices of the rest."""
        failure = self.best
        failed_run = failure.step or 0
        kept = list(range(len(failure.steps)))

        def fails_after(earlier: list[int]) -> bool:
            nonlocal kept
            indices = [*earlier, failed_run]
            steps = [failure.steps[index] for index in indices]
            if indices != kept and self._try_model(failure.model, steps, failure.output):
                kept = indices
            return indices == kept

        if failure.steps and not fails_after([]) and fails_after(list(range(failed_run))):
            minimize(range(failed_run), fails_after)
        return kept

    def _drop_nodes_around(
        self, graph: GraphSlicer, location: Location, steps: Sequence[Step], values: Values
    ) -> bool:
        """Keeps the wrong node and as few of its ancestors as possible. False if that can't fail.

        The node itself must stay, or the search might end up at another fault.
        """
        if (node := location.node) is None:
            return False

        def fails_with(others: list[int]) -> bool:
            return self._try_submodel(graph.subset([*others, node], steps, values), location.output)

        if fails_with([]):
            return True
        ancestors = graph.ancestors(graph.outputs_of(node))[:-1]
        if not fails_with(ancestors):
            return False
        minimize(ancestors, fails_with)
        return True

    def _drop_nodes(self, graph: GraphSlicer, steps: Sequence[Step]) -> None:
        """Drops any nodes that can go, and feeds the rest what the dropped ones computed."""
        values = reference_values(self._rerunner, graph, steps)

        def fails_with(nodes: list[int]) -> bool:
            return self._try_submodel(graph.subset(nodes, steps, values))

        nodes = list(range(len(graph.nodes)))
        if self.best.output:
            ancestors = graph.ancestors([self.best.output])
            if ancestors != nodes and fails_with(ancestors):
                nodes = ancestors
        minimize(nodes, fails_with)

    def _simplify_once(self) -> bool:
        """Inlines the local functions, or bypasses one node. True if the model still failed."""
        if not self._rerunner.check_time():
            return False
        graph, steps = GraphSlicer(onnx.load(self.best.model.path)), self.best.steps
        if graph.proto.functions:
            inputs_only = tuple(Step(step.feeds, step.dims) for step in steps)
            with contextlib.suppress(native.NativeError):
                inlined = native.inline_functions(graph.proto)
                if not inlined.functions and self._try_submodel((inlined, inputs_only)):
                    self._drop_nodes(GraphSlicer(inlined), inputs_only)
                    return True
        if len(graph.nodes) < 2:
            return False
        values = reference_values(self._rerunner, graph, steps)
        indices = range(len(graph.nodes))
        return any(self._try_submodel(graph.bypassing(index, steps, values)) for index in indices)

    def _try_submodel(self, submodel: Submodel | None, output: str | None = None) -> bool:
        """Writes a submodel to disk for `_try_model`, and deletes whichever model is not kept."""
        if submodel is None or not self._rerunner.check_time():
            return False
        proto, steps = submodel
        previous = self.best.model
        try:
            model = write_model(proto, previous.name, self._rerunner.scratch)
        except InputError:
            return False
        fails = self._try_model(model, steps, output)
        unused = previous if fails else model
        if unused is not self._original.model:
            delete_model(unused)
        return fails

    def _try_model(self, model: Model, steps: Sequence[Step], output: str | None) -> bool:
        """Runs a candidate. If it fails the same, it becomes `best`, and the result is True.

        Without an `output`, a mismatch may be in any, as the original one may have been dropped.
        """
        rerunner, best = self._rerunner, self.best
        step = best.step if best.step is None or len(steps) == len(best.steps) else len(steps) - 1
        sought = replace(best.verdict, metrics={"step": step, "output": output})
        candidate = replace(best, model=model, steps=steps, verdict=sought)
        rerun = rerunner.rerun(candidate)
        if not (rerun.same and rerun.verdict):
            return False
        if output is None and is_much_slighter(rerun.verdict, self._reference):
            return False
        if not self._has_same_cause(candidate, rerun.record.fell_back):
            return False
        if not rerun.record.failure or rerun.record.failure.kind == "error":
            rerunner.restart()  # what earlier candidates left in the process may be the cause
            rerun = rerunner.rerun(candidate)
        if rerun.same and rerun.verdict:
            self.best = replace(candidate, record=rerun.record, verdict=rerun.verdict)
        return rerun.same

    def _has_same_cause(self, candidate: ModelFailure, fell_back: bool) -> bool:
        """True if the blame still holds, since one mismatch or crash looks like any other."""
        rerunner, blamed, kind = self._rerunner, self._blamed, candidate.verdict.kind
        if blamed.blame == "provider" and fell_back:
            return False
        if kind == "timeout":
            return True
        # A crash on inputs that shrinking has made invalid is another failure.
        step = None if kind == "mismatch" else candidate.step
        if step is not None and rerunner.oracle.refusal(candidate.model, candidate.steps, step):
            return False
        if cure := blamed.metrics.get("disabled_optimizers"):
            return not rerunner.rerun(candidate, "target", Optimizer(disabled=tuple(cure))).same
        unoptimized: str | None = blamed.metrics.get("reruns", {}).get("unoptimized")
        if unoptimized in ("same", "gone"):
            return rerunner.rerun(candidate, "target", NO_OPTIMIZER).outcome == unoptimized
        return True

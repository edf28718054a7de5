"""Makes a failing model smaller, for as long as it fails the same: its runs, nodes and tensors."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

import onnx

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.blame import BlameResult
from epcheck.diagnose.ddmin import minimize
from epcheck.diagnose.locate import Location
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.similarity import is_much_slighter
from epcheck.diagnose.smaller_bodies import with_smaller_bodies
from epcheck.diagnose.smaller_tensors import Axis, axis_sizes, sets_of_axes, shortened
from epcheck.diagnose.temp_models import delete_model, reference_values, write_model
from epcheck.errors import InputError
from epcheck.execution.executor import NO_OPTIMIZER, Optimizer, SessionRequest
from epcheck.loading.load import checker_complaint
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
        while self._simplify_once() or self._shrink_a_body():
            pass
        self._drop_runs()
        self._shrink_tensors()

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

    def _shrink_a_body(self) -> bool:
        """Makes one subgraph do less, and drops the nodes that can then go. True if that failed."""
        steps = tuple(Step(step.feeds, {}) for step in self.best.steps)
        for proto in with_smaller_bodies(onnx.load(self.best.model.path)):
            if not self._rerunner.check_time():
                break
            graph = GraphSlicer(proto)
            used = graph.subset(graph.ancestors(graph.outputs), steps, [{} for _ in steps])
            if used and self._try_submodel(used, if_valid=True):
                self._drop_nodes(GraphSlicer(used[0]), self.best.steps)
                return True
        return False

    def _shrink_tensors(self) -> None:
        """Shortens each set of equally long axes, until none can be shortened."""
        tried: set[tuple[tuple[Axis, ...], int]] = set()
        while self._rerunner.check_time():
            proto, steps = onnx.load(self.best.model.path), self.best.steps
            sizes = axis_sizes(proto, steps)
            for axes in map(tuple, sets_of_axes(sizes)):
                size = sizes[axes[0]]
                if (axes, size) not in tried:
                    shortest = self._shorten(proto, steps, axes, size)
                    tried.add((axes, shortest))
                    if shortest < size:
                        break
            else:
                return

    def _shorten(
        self, proto: onnx.ModelProto, steps: Sequence[Step], axes: Sequence[Axis], size: int
    ) -> int:
        """Bisects for the least size of the axes at which the model fails, and returns it."""
        passes, fails, trial = 0, size, 1
        while passes < trial < fails and self._rerunner.check_time():
            versions = shortened(proto, steps, axes, size, trial)
            if any(self._try_submodel(version, if_valid=True) for version in versions):
                fails = trial
            else:
                passes = trial
            trial = (passes + fails) // 2
        return fails

    def _is_valid(self, model: Model, steps: Sequence[Step]) -> bool:
        """True if the CPU provider runs the model, or else the oracle knows all of its outputs.

        A provider may do anything with an invalid model, and that would look like the failure.
        """
        if checker_complaint(model) and not self._checker_refuses_original:
            return False
        rerunner = self._rerunner
        record = rerunner.observe(SessionRequest(model, steps, "run"), "cpu", NO_OPTIMIZER)
        if record is None or (record.failure and record.failure.kind == "timeout"):
            return False  # such as a Loop that no longer ends
        if not record.failure:
            return True
        outputs = (output for run in rerunner.answer(model, steps) for output in run.values())
        return not any(output.doubt or output.open_because for output in outputs)

    @functools.cached_property
    def _checker_refuses_original(self) -> bool:
        return checker_complaint(self._original.model) is not None

    def _try_submodel(
        self, submodel: Submodel | None, output: str | None = None, if_valid: bool = False
    ) -> bool:
        """Writes a submodel to disk for `_try_model`, and deletes whichever model is not kept."""
        if submodel is None or not self._rerunner.check_time():
            return False
        proto, steps = submodel
        previous = self.best.model
        try:
            model = write_model(proto, previous.name, self._rerunner.scratch)
        except InputError:
            return False
        is_valid = not if_valid or self._is_valid(model, steps)
        fails = is_valid and self._try_model(model, steps, output)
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
        survived = not rerun.record.failure or rerun.record.failure.kind == "error"
        if survived and not rerunner.reuses_workers:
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

"""Turns a session's count of Memcpy nodes into a `CopyReport`.

The report has each copy's cause and size, the copies that ONNX Runtime's rules predict, changes to
the model that might remove them, and whether the session can be captured as a CUDA graph.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from epcheck.checks.memcpy import copy_rules, cuda_graph
from epcheck.checks.memcpy.analysis import remedies
from epcheck.checks.memcpy.analysis.causes import CauseFinder
from epcheck.checks.memcpy.analysis.graph_placement import MiscountError, find_placement
from epcheck.checks.memcpy.analysis.kernels import KernelProbe
from epcheck.checks.memcpy.analysis.sessions import (
    NoSessionError,
    ProbeFiles,
    ProbeSessions,
    SessionRefusedError,
)
from epcheck.checks.memcpy.analysis.tensors import TensorSizes
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.types import Model, Step
from epcheck.records.copies import (
    Capture,
    Copies,
    CopyReport,
    ExplainedCopy,
    PlacedGraph,
    PlacedNode,
    Prediction,
)
from epcheck.records.messages import CPU
from epcheck.records.observations import Placement, SessionRecord

_MAX_OPS_NAMED = 4


@dataclass(frozen=True)
class CopyAnalysis:
    """Analyses the copies in `record`, with further sessions on `worker` and on the CPU."""

    worker: TargetWorker
    cpu: TargetWorker
    timeouts: Timeouts
    model: Model
    steps: Sequence[Step]
    record: SessionRecord

    def report(self, scratch: Path) -> CopyReport:
        """Runs the analysis. Changed versions of the model are written under `scratch`."""
        copies, placement = self.record.copies, self.record.placement
        if copies is None or placement is None:
            return CopyReport()
        if not copies.total and self._cannot_need_copies(placement):
            return self._trivial_report(copies, placement)
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            try:
                return self._full_report(copies, ProbeFiles(self.model, Path(folder)))
            except MiscountError as error:
                return CopyReport(contradiction=str(error))
            except NoSessionError as error:
                return CopyReport(gaps=(f"neither explained nor predicted: {error}",))

    def _cannot_need_copies(self, placement: Placement) -> bool:
        """True if the graph is a single node, or runs wholly on the CPU."""
        if set(placement.nodes) == {CPU}:
            return True
        # A kernel with subgraphs counts as one node too, if those hold only constants.
        has_subgraphs = any(op in self.model.ops for op in cuda_graph.CONTROL_FLOW)
        if has_subgraphs and not self.worker.provider.may_compile:
            return False
        return sum(placement.nodes.values()) <= 1

    def _trivial_report(self, copies: Copies, placement: Placement) -> CopyReport:
        """Predicts no copy, without a further session. Most single-operator cases end here."""
        provider = next(iter(placement.nodes), CPU)
        # One kernel for several operators is a fusion or what folding left, unless it is an engine.
        ops_are_known = len(self.model.ops) == 1 or self.worker.provider.may_compile
        ops = self.model.ops if ops_are_known else ("",)
        graph = PlacedGraph(tuple(PlacedNode(op, "", provider, (), ()) for op in ops))
        return CopyReport(prediction=Prediction(), capture=self._predict_capture(graph, copies, ()))

    def _full_report(self, copies: Copies, files: ProbeFiles) -> CopyReport:
        sessions = ProbeSessions(self.worker, self.record, self.timeouts)
        placement = find_placement(files, sessions, copies, self.record.provider)
        step = max(self.steps, key=_step_size, default=None)
        tensors = TensorSizes(files, placement.proto, step)
        kernels = KernelProbe(placement, tensors, sessions)
        # A plugin may have an allocator of its own, and yet work in the host's memory.
        has_device = self.worker.provider.device_memory or copies.total
        graph = kernels.placed_graph("device" if has_device else None)
        inserted = placement.inserted
        if inserted is None:
            inserted = copy_rules.locate(graph, placement.log.added)
        prediction = copy_rules.compare(graph, inserted, placement.exact)

        tensors.measure(inserted, self.cpu, self.timeouts)
        causes = CauseFinder(graph, placement, kernels)
        explained = []
        for copy in inserted:
            cause, node = causes.cause_and_node(copy)
            explained.append(ExplainedCopy(copy, cause, node, *tensors.dtype_shape_and_bytes(copy)))
        report = CopyReport(
            tuple(explained),
            prediction,
            dict(step.dims) if step else {},
            capture=self._predict_capture(graph, copies, explained),
            gaps=(_why_undecided(graph, placement.exact),) if prediction.undecided else (),
        )
        may_build = sessions.provider_compiles or placement.inserted is None
        report = remedies.add_remedies(report, files, sessions, step, may_build)
        if report.capture and not (report.capture.blockers or may_build):
            report = replace(report, capture=self._confirm_capture(report.capture, sessions))
        return report

    def _predict_capture(
        self, graph: PlacedGraph, copies: Copies, explained: Sequence[ExplainedCopy]
    ) -> Capture | None:
        """None for a provider that has no CUDA graphs."""
        provider = self.worker.provider.name
        if provider is None or provider not in cuda_graph.CAPTURE_OPTIONS:
            return None
        return cuda_graph.predict_capture(provider, graph, copies, explained, bool(self.model.dims))

    def _confirm_capture(self, capture: Capture, sessions: ProbeSessions) -> Capture:
        """Tests a predicted capture, by creating a session with capturing turned on."""
        try:
            sessions.copies(self.model.path, extra=cuda_graph.CAPTURE_OPTIONS[self.record.provider])
        except SessionRefusedError as error:
            return Capture((f"the provider refuses: {error}",), confirmed=True)
        except NoSessionError:
            return capture
        return replace(capture, confirmed=True)


def _why_undecided(main: PlacedGraph, exact: bool) -> str:
    """Why the prediction could not decide whether some tensors need a copy."""
    if not exact:
        return "the optimized graph can't be saved, and differs from the one that was partitioned"
    nodes = [node for graph in main.nested() for node in graph.nodes]
    if any(node.provider is None for node in nodes):
        return "the log doesn't tell some nodes apart, as they have the same name or none"
    ops = {n.op for n in nodes if any(port.memory is None for port in (*n.reads, *n.writes))}
    names = ", ".join(sorted(ops)[:_MAX_OPS_NAMED])
    if len(ops) > _MAX_OPS_NAMED:
        names += ", ..."
    return f"onnxruntime doesn't show which inputs and outputs of {names} are on the host"


def _step_size(step: Step) -> tuple[bool, int]:
    """Ranks steps by their input elements. A step with named sizes beats any without."""
    arrays = [value for value in step.feeds.values() if isinstance(value, np.ndarray)]
    return bool(step.dims), sum(array.size for array in arrays)

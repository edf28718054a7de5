"""From a session's count of copies to all that can be said of them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from epcheck.checks.memcpy import copy_rules, cuda_graph
from epcheck.checks.memcpy import judge as memcpy
from epcheck.checks.memcpy.analysis import layout as layouts
from epcheck.checks.memcpy.analysis import remedies
from epcheck.checks.memcpy.analysis.causes import CauseFinder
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
    Copy,
    CopyReport,
    ExplainedCopy,
    PlacedGraph,
    PlacedNode,
    Prediction,
)
from epcheck.records.messages import CPU
from epcheck.records.observations import Placement, SessionRecord


@dataclass(frozen=True)
class CopyAnalysis:
    worker: TargetWorker
    cpu: TargetWorker
    timeouts: Timeouts
    model: Model
    steps: Sequence[Step]
    record: SessionRecord

    def report(self, scratch: Path) -> CopyReport:
        copies, placement = self.record.copies, self.record.placement
        if copies is None or placement is None:
            return CopyReport()
        if not copies.total and self._is_of_one_piece(placement):
            return self._where_nothing_can_cross(copies, placement)
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            try:
                return self._in_full(copies, ProbeFiles(self.model, Path(folder)))
            except layouts.MiscountError as error:
                return CopyReport(contradiction=str(error))
            except NoSessionError as error:
                return CopyReport(gaps=(f"neither explained nor predicted: {error}",))

    def _is_of_one_piece(self, placement: Placement) -> bool:
        # A kernel with subgraphs counts as one node if those hold only constants.
        bodies = set(self.model.ops) & set(cuda_graph.CONTROL_FLOW)
        one = sum(placement.nodes.values()) <= 1 and (
            self.worker.provider.may_compile or not bodies
        )
        return one or set(placement.nodes) == {CPU}

    def _where_nothing_can_cross(self, copies: Copies, placement: Placement) -> CopyReport:
        """It takes no further session, and is the rule in a suite of single operators."""
        by = next(iter(placement.nodes), CPU)
        # One kernel for several operators is a fusion or what folding left, unless it is an engine.
        whole = len(self.model.ops) == 1 or self.worker.provider.may_compile
        ops = self.model.ops if whole else ("",)
        graph = PlacedGraph(tuple(PlacedNode(op, "", by, (), ()) for op in ops))
        return CopyReport(prediction=Prediction(), capture=self._foresee(graph, copies, ()))

    def _in_full(self, copies: Copies, files: ProbeFiles) -> CopyReport:
        sessions = ProbeSessions(self.worker, self.record, self.timeouts)
        layout = layouts.find(files, sessions, copies, self.record.provider)
        step = max(self.steps, key=lambda step: (bool(step.dims), _elements(step)), default=None)
        tensors = TensorSizes(files, layout.proto, step)
        kernels = KernelProbe(layout, tensors, sessions)
        # A plugin may have an allocator of its own, and yet work in the host's memory.
        has_device = self.worker.provider.device_memory or copies.total
        graph = kernels.placed_graph("device" if has_device else None)
        inserted = layout.inserted
        if inserted is None:
            inserted = copy_rules.locate(graph, layout.log.added)
        prediction = copy_rules.compare(graph, inserted, layout.exact)

        tensors.measure(inserted, self.cpu, self.timeouts)
        causes = CauseFinder(graph, layout, kernels)
        explained = tuple(_explained(copy, causes, tensors) for copy in inserted)
        report = CopyReport(
            explained,
            prediction,
            dict(step.dims) if step else {},
            capture=self._foresee(graph, copies, explained),
            gaps=(_why_undecided(layout, graph),) if prediction.undecided else (),
        )
        builds = sessions.compiles or layout.inserted is None
        report = _with_remedies(report, files, sessions, builds)
        if report.capture and not (report.capture.blockers or builds):
            report = replace(report, capture=self._confirmed(report.capture, sessions))
        return report

    def _foresee(
        self, graph: PlacedGraph, copies: Copies, explained: Sequence[ExplainedCopy]
    ) -> Capture | None:
        provider = self.worker.provider.name
        if provider is None or provider not in cuda_graph.SWITCHES:
            return None
        return cuda_graph.foresee(provider, graph, copies, explained, bool(self.model.dims))

    def _confirmed(self, capture: Capture, sessions: ProbeSessions) -> Capture:
        try:
            sessions.copies(self.model.path, extra=cuda_graph.SWITCHES[self.record.provider])
        except SessionRefusedError as error:
            return Capture((f"the provider refuses: {error}",), confirmed=True)
        except NoSessionError:
            return capture
        return replace(capture, confirmed=True)


def _explained(copy: Copy, causes: CauseFinder, tensors: TensorSizes) -> ExplainedCopy:
    cause, node = causes.of(copy)
    return ExplainedCopy(copy, cause, node, *tensors.size(copy))


def _with_remedies(
    report: CopyReport, files: ProbeFiles, sessions: ProbeSessions, builds: bool
) -> CopyReport:
    changes = remedies.changes_for([group[0].cause for group in memcpy.by_cause(report.copies)])
    if changes and (builds or not files.editable):
        why = "it could build engines" if builds else "the model is too large to rewrite"
        return replace(report, gaps=(*report.gaps, f"no other opset or type was tried: {why}"))
    tried = [remedies.attempt(change, files, sessions) for change in changes]
    return replace(
        report,
        remedies=tuple(each for each in tried if not isinstance(each, str)),
        gaps=(*report.gaps, *(each for each in tried if isinstance(each, str))),
    )


def _why_undecided(layout: layouts.GraphPlacement, main: PlacedGraph) -> str:
    if not layout.exact:
        return "the optimized graph can't be saved, and differs from the one that was partitioned"
    nodes = [node for graph in main.nested() for node in graph.nodes]
    if any(node.provider is None for node in nodes):
        return "the log doesn't tell some nodes apart, as they have the same name or none"
    ops = {n.op for n in nodes if any(port.memory is None for port in (*n.reads, *n.writes))}
    which = ", ".join(sorted(ops)[:4]) + (", ..." if len(ops) > 4 else "")
    return f"onnxruntime doesn't show which inputs and outputs of {which} are on the host"


def _elements(step: Step) -> int:
    return sum(value.size for value in step.feeds.values() if isinstance(value, np.ndarray))

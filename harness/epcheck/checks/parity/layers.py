"""Runs a copy of a model with its inner tensors exposed, and has the oracle judge each node.

Exposing tensors changes what a provider fuses, so this adds to the comparison of the untouched
session's outputs, and never replaces it.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.checks.context import CheckContext
from epcheck.checks.parity.judge import compare_outputs, has_same_bits
from epcheck.checks.parity.metrics import LayerError
from epcheck.checks.parity.node_verdicts import NodeEvidence, WrongNode
from epcheck.errors import InputError
from epcheck.execution.executor import CachedRecord
from epcheck.execution.record_builder import RecordBuilder, Script
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.loading.discover import Case
from epcheck.loading.load import load, load_proto
from epcheck.model.exposure import ExposedGraph
from epcheck.model.graph import read_by
from epcheck.model.subgraphs import GraphSlicer
from epcheck.model.types import Model, Step
from epcheck.model.weights import embed_weights
from epcheck.oracle.expected import LayerComparison
from epcheck.oracle.float_types import is_quantized
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

_MAX_EXPOSED_BYTES = 256 << 20
"""Runs are exposed from the smallest on, until their tensors would take more than this."""
_MAX_NODES_RERUN = 3

Tensors = Mapping[str, Any]
Comparisons = Mapping[str, LayerComparison]


class NodeObserver:
    """Gathers the evidence on each node of a model that has run `untouched`."""

    def __init__(self, context: CheckContext, untouched: CachedRecord) -> None:
        self._context, self._untouched = context, untouched
        self._model, self._oracle = untouched.model, context.run.oracle
        self._graph = ExposedGraph(untouched.model)
        self._override = context.settings.override_for(self._model.name, context.name)
        self.wrong_alone: tuple[CachedRecord, Verdict] | None = None
        """The session and verdict of the wrong node as a model of its own, if that fails too."""

    def observe(self, wrong_step: int | None, with_table: bool) -> NodeEvidence:
        """Judges each node in the run that is wrong, or else in one run of each shape."""
        if not self._graph.inner:
            return NodeEvidence(missing="its top-level graph has no inner tensors")
        indices = _distinct_steps(self._untouched.steps) if wrong_step is None else [wrong_step]
        steps = [self._untouched.steps[index] for index in indices]
        record = self._run_exposed(self._context.worker, steps)
        if record.failure:
            why = first_line(record.failure.message, 200)
            return NodeEvidence(missing=f"with its tensors exposed it fails: {why}")
        if record.fell_back and not self._untouched.record.fell_back:
            return NodeEvidence(missing="with its tensors exposed the provider takes no node")
        tensors = [run.outputs for run in record.runs]
        indices, steps = indices[: len(tensors)], steps[: len(tensors)]
        by_run = self._judge_nodes(steps, tensors)
        runs = list(zip(indices, tensors, by_run, strict=True))
        wrong_runs = [run for run in runs if any(each.difference for each in run[2].values())]
        shown = wrong_runs[0] if wrong_runs else runs[-1]
        wrong = self._first_wrong_node(*shown, rerun=wrong_step is None)
        return NodeEvidence(
            judged=sum(each.judged for each in shown[2].values()),
            unjudged=max(sum(not each.judged for each in run.values()) for run in by_run),
            tolerance_used=max((each.used for run in by_run for each in run.values()), default=0),
            same_outputs=all(self._has_same_outputs(index, values) for index, values, _ in runs),
            wrong=wrong,
            table=self._table(*shown) if with_table or wrong else [],
            table_step=shown[0],
        )

    def _judge_nodes(self, steps: Sequence[Step], tensors: Sequence[Tensors]) -> list[Comparisons]:
        """Each run's comparisons. Errors pile up inside a large subgraph, so that isn't judged."""
        context = self._context
        by_run = self._oracle.judge_nodes(
            self._model, steps, tensors, context.precision, context.arithmetic, self._override
        )
        hidden = self._graph.from_large_subgraphs()
        for comparisons in by_run:
            for name in comparisons.keys() & hidden:
                comparisons[name] = LayerComparison(judged=False)
        return list(by_run)

    def _run_exposed(self, worker: TargetWorker, steps: Sequence[Step]) -> SessionRecord:
        folder = self._context.run.new_folder("exposed")
        try:
            return self._run_apart(worker, self._graph.save(folder), steps, _within_limit(steps))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _run_apart(
        self, like: TargetWorker, model: Model, steps: Sequence[Step], script: Script | None = None
    ) -> SessionRecord:
        """Runs a session in a new process, so that it can't disturb the target's other checks."""
        worker = TargetWorker(like.spec)
        executor = self._context.executor.with_worker(worker)
        try:
            return executor.observe(model, steps, "run", script=script)
        finally:
            worker.stop()

    def _has_same_outputs(self, step: int, tensors: Tensors) -> bool:
        outputs = self._untouched.record.runs[step].outputs
        return all(has_same_bits(tensors[name], value) for name, value in outputs.items())

    def _first_wrong_node(
        self, step: int, tensors: Tensors, comparisons: Comparisons, rerun: bool
    ) -> WrongNode | None:
        """The first wrong node that is confirmed, or else the first wrong one.

        A provider might only have copied an exposed tensor out wrongly. The nodes that read it
        would then seem wrong too. So a node is confirmed if they don't, or if it is wrong alone.
        """
        names = [name for name, comparison in comparisons.items() if comparison.difference]
        read_by_wrong_nodes = {
            read
            for name in names
            for node in self._graph.nodes_behind(name)
            for read in read_by(node)
        }
        found: list[WrongNode] = []
        for name in names[:_MAX_NODES_RERUN]:
            node = self._graph.node_of(name)
            if rerun:
                self.wrong_alone = self._wrong_alone(name, step, tensors)
            confirmed = self.wrong_alone is not None or not rerun
            confirmed = confirmed or (not found and name not in read_by_wrong_nodes)
            found.append(
                WrongNode(node.name or name, node.op_type, name, step, comparisons[name], confirmed)
            )
            if confirmed:
                return found[-1]
        return found[0] if found else None

    def _wrong_alone(
        self, tensor: str, step: int, tensors: Tensors
    ) -> tuple[CachedRecord, Verdict] | None:
        """Runs a tensor's nodes as a model of their own. Returns that session if it is wrong."""
        context, slicer = self._context, GraphSlicer(self._graph.proto)
        outputs = [node.output for node in self._graph.nodes_behind(tensor)]
        keep = [index for index, node in enumerate(slicer.nodes) if node.output in outputs]
        part = slicer.subset(keep, [self._untouched.steps[step]], [tensors])
        if part is None:
            return None
        proto, steps = part
        embed_weights(proto, self._model.path.parent)
        model = replace(load_proto(proto, context.run.scratch), name=self._model.name)
        record = self._run_apart(context.worker, model, steps)
        if record.failure:
            return None
        answer = context.answer(model, steps)
        verdict = compare_outputs(record, steps, answer, context.precision, self._override)
        if verdict.status != "fail":
            return None
        return CachedRecord(model, steps, record, ()), verdict

    def _table(self, index: int, tensors: Tensors, comparisons: Comparisons) -> list[LayerError]:
        """The error of each node that rounds, quantizes or is wrong, in the graph's order."""
        step = self._untouched.steps[index]
        (total,) = self._oracle.signal_to_noise(self._model, step, [tensors])
        to_float = self._against_the_original(step, tensors)
        rows = []
        for name, comparison in comparisons.items():
            is_exact = comparison.judged and comparison.sqnr is None and not comparison.difference
            quantized = isinstance(tensors[name], np.ndarray) and is_quantized(tensors[name].dtype)
            if name not in self._graph.computed or (is_exact and not quantized):
                continue
            node = self._graph.node_of(name)
            row = LayerError(
                node=node.name or name,
                op=node.op_type,
                tensor=name,
                sqnr=total.get(name),
                own_sqnr=comparison.sqnr,
                wrong=bool(comparison.difference) if comparison.judged else None,
            )
            if to_float and (float_name := self._graph.unquantized_name(name)) in to_float[0]:
                row.original_sqnr = to_float[0][float_name]
                if len(to_float) > 1:
                    row.cpu_original_sqnr = to_float[1].get(float_name)
            rows.append(row)
        return rows

    def _against_the_original(self, step: Step, tensors: Tensors) -> list[dict[str, float | None]]:
        """The SQNR against `--original` of the target's tensors, then of the CPU provider's."""
        context = self._context
        if (path := context.settings.original) is None:
            return []
        original = load(Case(path.stem, path), context.run.scratch)
        if missing := [spec.name for spec in original.inputs if spec.name not in step.feeds]:
            raise InputError(f"--original: {self._model.name} has no input {missing[0]!r}")
        sessions = [tensors]
        if context.provider != CPU:
            on_cpu = self._run_exposed(context.run.cpu, [step])
            sessions.append(on_cpu.runs[0].outputs if on_cpu.runs else {})
        floats = [self._graph.dequantized(session) for session in sessions]
        ratios = self._oracle.signal_to_noise(original, step, floats)
        if all(ratio is None for ratio in ratios[0].values()):
            raise InputError(f"--original: {path} has no float tensor of the same name and shape")
        return ratios


def _distinct_steps(steps: Sequence[Step]) -> list[int]:
    """The index of the first run with each set of input shapes, with the smallest inputs first."""
    first: dict[str, int] = {}
    for index, step in enumerate(steps):
        first.setdefault(
            repr([getattr(value, "shape", ()) for value in step.feeds.values()]), index
        )
    return sorted(first.values(), key=lambda index: _bytes_of(steps[index].feeds))


def _within_limit(steps: Sequence[Step]) -> Script:
    """Runs the steps in order, and stops once their tensors have reached the limit."""

    def script(builder: RecordBuilder) -> None:
        for index, step in enumerate(steps):
            if sum(_bytes_of(run.outputs) for run in builder.record.runs) < _MAX_EXPOSED_BYTES:
                builder.run(index, step.feeds)

    return script


def _bytes_of(tensors: Tensors) -> int:
    return sum(value.nbytes for value in tensors.values() if isinstance(value, np.ndarray))

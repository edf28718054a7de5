"""What the latency benchmarks share: a model of adjustable cost, and epcheck's way of timing it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.checks.context import CheckContext
from epcheck.checks.latency.judge import LatencyObservation
from epcheck.checks.latency.observe import time_together
from epcheck.checks.latency.timed_target import TimedTarget
from epcheck.checks.outcomes import PendingResult
from epcheck.config.settings import read_settings
from epcheck.records.latency import Latency
from epcheck.run_context import RunContext

LAYERS, WIDTH = 20, 128


def rows_for(threads: int) -> int:
    """The batch size that takes about a millisecond. 0 threads is taken to mean two."""
    return 128 * (threads or 2)


def chain(layers: int) -> onnx.ModelProto:
    """A model of `layers` equal matrix products, whose cost is in proportion to that number."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]
    nodes = [helper.make_node("MatMul", [f"x{i}", "w"], [f"x{i + 1}"]) for i in range(layers)]
    x, y = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["N", WIDTH])
        for i in (0, layers)
    )
    weights = numpy_helper.from_array(rotation.astype(np.float32), "w")
    graph = helper.make_graph(nodes, f"chain{layers}", [x], [y], [weights])
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


@contextlib.contextmanager
def cpu_run_context(options: dict[str, str]) -> Iterator[RunContext]:
    """Yields a run with these options, in which the `cpu` target is open."""
    with tempfile.TemporaryDirectory() as folder:
        run_context = RunContext(read_settings(options, Path(folder)), Path(folder))
        with contextlib.closing(run_context):
            run_context.target_pool.probe(["cpu"])
            yield run_context


def time_chains(
    run_context: RunContext, layers: Sequence[int], rows: Sequence[int]
) -> list[Latency]:
    """Times chains of these lengths in turns, as `--check latency` times the targets of a run."""
    models = [run_context.model(chain(count), run_context.scratch) for count in layers]
    timed_targets = [
        TimedTarget(CheckContext("cpu", run_context, PendingResult()), model, (), {"N": rows})
        for model in models
    ]
    latencies = []
    for outcome in time_together(run_context, timed_targets):
        if not isinstance(outcome, LatencyObservation):
            raise SystemExit(f"not timed: {outcome}")
        latencies.append(outcome.latency)
    return latencies


def machine_load() -> str:
    return f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"

"""What the latency benchmarks share: a model of adjustable cost, and epcheck's way of timing it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.api.outcomes import Notes
from epcheck.api.settings import read_settings
from epcheck.api.target.contender import Contender
from epcheck.api.target.latency import time_together
from epcheck.api.workbench import Workbench
from epcheck.records.latency import Latency

LAYERS, WIDTH = 20, 128


def rows_for(threads: int) -> int:
    """About a millisecond's work, if the default is two threads."""
    return 128 * (threads or 2)


def chain(layers: int) -> onnx.ModelProto:
    """That many equal matrix products, so its cost is in proportion."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]
    nodes = [helper.make_node("MatMul", [f"x{at}", "w"], [f"x{at + 1}"]) for at in range(layers)]
    x, y = (
        helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, ["N", WIDTH])
        for at in (0, layers)
    )
    weights = numpy_helper.from_array(rotation.astype(np.float32), "w")
    graph = helper.make_graph(nodes, f"chain{layers}", [x], [y], [weights])
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


@contextlib.contextmanager
def cpu_bench(options: dict[str, str]) -> Iterator[Workbench]:
    with tempfile.TemporaryDirectory() as folder:
        bench = Workbench(read_settings(options, Path(folder)), Path(folder))
        with contextlib.closing(bench):
            bench.roster.probe(["cpu"])
            yield bench


def time_chains(bench: Workbench, layers: Sequence[int], rows: Sequence[int]) -> list[Latency]:
    """As `--check latency` times that many targets in one run, but each has its own model."""
    models = [bench.model(chain(count), bench.scratch) for count in layers]
    contenders = [Contender("cpu", bench, Notes(), model, (), {"N": rows}) for model in models]
    outcomes = time_together(bench, contenders)
    for outcome in outcomes:
        if outcome.latency is None:
            raise SystemExit(f"not timed: {outcome.verdict}")
    return [outcome.latency for outcome in outcomes if outcome.latency]


def load() -> str:
    return f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"

"""The CUDA targets, on the real provider."""

from contextlib import closing

import numpy as np
import onnx.parser
import pytest

from epcheck.execution.record_builder import Timeouts
from support import HEADER, needs_dry, open_run_context

pytestmark = needs_dry


def test_every_run_has_outputs_although_the_target_asks_for_a_cuda_graph(tmp_path):
    text = f"{HEADER}g (float[2] x) => (float[2] y) {{ y = Relu(x) }}"
    model = onnx.parser.parse_model(text).SerializeToString()
    feeds = [{"x": np.ones(2, np.float32)}] * 3
    config = "[targets.cuda]\noptions = { enable_cuda_graph = true }"
    with closing(open_run_context(tmp_path, config)) as run_context:
        targets = run_context.target_pool
        targets.probe(["cuda-dry"])
        worker = targets.workers["cuda-dry"]
        record = worker.run_session(model, feeds, worker.options(None), Timeouts(run=60, build=60))
    assert [list(run.outputs) for run in record.runs] == [["y"]] * 3
    assert "ignores enable_cuda_graph" in targets.infos["cuda-dry"].warnings[0]


@pytest.mark.parametrize(
    ("name", "table"), [("cuda-plugin", ""), ("cuda", 'package = "onnxruntime_ep_cuda"')]
)
def test_the_built_in_provider_never_passes_for_the_plugin(tmp_path, name, table):
    with closing(open_run_context(tmp_path, f"[targets.{name}]\n{table}")) as run_context:
        run_context.target_pool.probe([name])
    info = run_context.target_pool.infos[name]
    assert (info.installed, info.cause) == (
        False,
        "the package onnxruntime_ep_cuda is not installed",
    )
    assert "onnxruntime-ep-cuda13" in info.cure

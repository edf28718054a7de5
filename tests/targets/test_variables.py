"""What a target's workers get of the environment, and what the results say about it."""

import pytest

from epcheck.records.messages import Request
from epcheck.targets import variables
from epcheck.targets.pool import TF32_BY_OPTION
from support import needs_dry, open_run_context

OVERRIDE = "NVIDIA_TF32_OVERRIDE"


@pytest.fixture
def pool(tmp_path):
    opened = []

    def open_pool(config=""):
        opened.append(open_run_context(tmp_path, config))
        return opened[-1].target_pool

    yield open_pool
    for run_context in opened:
        run_context.close()


def seen_by(worker, name):
    return worker.ask(Request("os", "getenv", (name,)), "call", 60).value


@needs_dry
def test_each_variable_is_withheld_or_recorded(pool, monkeypatch):
    inherited = {
        OVERRIDE: "1",
        "ORT_CUDA_GEMM_AUTO_TUNE": "1",
        "CUBLAS_EMULATE_SINGLE_PRECISION": "1",
        "ORT_DISABLE_FLASH_ATTENTION": "1",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3,4",
    }
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    targets = pool("[targets.cuda]\nenv = { CUBLAS_EMULATE_SINGLE_PRECISION = 0 }")
    targets.probe(["cuda-dry"])
    seen = [seen_by(targets.workers["cuda-dry"], name) for name in inherited]
    assert seen == ["0", None, "0", "1", "0,1,2,3,4"]
    info = targets.infos["cuda-dry"]
    assert info.variables == {
        "CUDA_VISIBLE_DEVICES": "0,1,2,3,4",
        "ORT_DISABLE_FLASH_ATTENTION": "1",
    }
    assert [[name for name in inherited if name in text] for text in info.warnings] == [
        [OVERRIDE],
        ["ORT_CUDA_GEMM_AUTO_TUNE"],
        ["ORT_DISABLE_FLASH_ATTENTION"],
    ]


def test_only_variables_that_the_provider_may_read_are_recorded(pool, monkeypatch):
    names = {"ORT_MIGRAPHX_FP16_ENABLE", "CUBLAS_WORKSPACE_CONFIG", "MLAS_NCHWC_FSS_TARGET"}
    for name in names:
        monkeypatch.setenv(name, "1")
    workers = pool('[targets.acme]\nlibrary = "libacme.so"').workers
    assert variables.inherited(workers["cpu"]).keys() & names == {"MLAS_NCHWC_FSS_TARGET"}
    assert variables.inherited(workers["acme"]).keys() >= names


def test_secrets_are_neither_recorded_nor_shown(pool, monkeypatch):
    monkeypatch.setenv("ORT_ACME_KEY", "s3cr")
    monkeypatch.setenv("ORT_ACME_LOGIN", "s3cret-of-unknown-kind")
    worker = pool().workers["cpu"]
    shown = f"{variables.inherited(worker)} {variables.warnings(worker)}"
    assert "ORT_ACME_KEY" in shown
    assert "ORT_ACME_LOGIN" in shown
    assert "s3cr" not in shown


@needs_dry
def test_sessions_that_differ_in_tf32_get_a_process_with_no_override(pool, monkeypatch):
    monkeypatch.setenv(OVERRIDE, "0")
    worker = pool().spare("cuda-dry", TF32_BY_OPTION)
    assert seen_by(worker, OVERRIDE) is None
    assert worker.options(None)["use_tf32"] == "0"

"""Parity catches faults planted in the shipped models, and passes healthy and real models."""

import os

import pytest

import planted_faults
from epcheck.checks.parity import judge as parity


@pytest.mark.parametrize("name", planted_faults.MODELS)
def test_every_planted_fault_is_caught_and_no_healthy_run(run_context, name):
    model = run_context.model(name, None)
    steps = run_context.steps(model, {"N": [2, 2, *range(1, 15)]}, False)
    answer = run_context.oracle.answer(model, steps, "fp32")
    healthy = parity.compare_outputs(
        planted_faults.on_cpu(run_context, str(model.path), steps), steps, answer, "fp32"
    )
    assert (healthy.status, healthy.metrics["warnings"]) == ("pass", [])
    verdicts = {
        fault: parity.compare_outputs(record, steps, answer, "fp32").kind
        for fault, record in planted_faults.faults(run_context, model, steps)
    }
    assert len(verdicts) >= 4
    assert set(verdicts.values()) == {"mismatch"}, verdicts


@pytest.mark.parametrize(
    ("repository", "file", "words", "statuses"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", [], {"pass"}),
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", [], {"pass", "inconclusive"}),
        (
            "rhasspy/piper-voices",
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
            ["--input", "scales=0,1,0", "--dim", "phonemes=8"],
            {"pass"},
        ),
    ],
    ids=["minilm", "quantized", "piper"],
)
def test_real_models_raise_no_false_alarm(epcheck, needs, repository, file, words, statuses):
    if not os.environ.get("EPCHECK_TEST_DOWNLOADS"):
        pytest.skip("EPCHECK_TEST_DOWNLOADS is not set")
    from huggingface_hub import hf_hub_download

    needs("openvino")
    needs("webgpu")
    targets = [f"--target={name}" for name in ("cpu", "webgpu", "openvino")]
    path = hf_hub_download(repository, file)
    run = epcheck.run(path, "--check=parity", "--dim", "batch_size=2", *targets, *words)
    assert len(run.results()) == 3
    assert {result["status"] for result in run.results()} <= statuses, run.output

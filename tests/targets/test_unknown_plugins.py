"""A vendor's plugin, which epcheck knows only from the target's configuration."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from epcheck import providers
from epcheck.checks.parity import judge as parity
from epcheck.inputs.static_shapes import static_forms
from epcheck.worker.plugins import _name_from_file
from support import HEADER, open_run_context, provider_table

pytestmark = pytest.mark.slow

NARROW = f"""
package = "onnxruntime_ep_webgpu"
options = {{ forceCpuNodeNames = "refused0\\nrefused1\\nrefused2" }}
env = {{ PYTHONPATH = {json.dumps(str(Path(__file__).parent / "narrow"))} }}
"""


@pytest.fixture(scope="module")
def npu(tmp_path_factory):
    """WebGPU as an unknown plugin: the target `plain`, and `static` with `static_shapes`."""
    provider_table("webgpu")
    config = f"[targets.plain]{NARROW}[targets.static]{NARROW}static_shapes = true"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(providers, "BUILT_IN", tuple(p for p in providers.BUILT_IN if not p.package))
        run_context = open_run_context(tmp_path_factory.mktemp("npu"), config)
        run_context.target_pool.probe(["plain", "static"])
    yield run_context
    run_context.close()


def check(run_context, target, method, graph="sound", shape="N,4", **dims):
    text = f"{graph} (float[{shape}] x) => (float[{shape}] y) {{ a = Mul(x, x) y = Add(a, x) }}"
    return run_context.check(target, method, text, **dims)


def test_a_provider_that_takes_no_dynamic_shape_gets_a_warning_with_the_cure(npu):
    assert check(npu, "plain", "check_parity", N=[2, 3]).status == "fallback"
    assert "static_shapes = true" in " ".join(npu.target_pool.infos["plain"].warnings)
    assert not npu.target_pool.infos["static"].warnings


def test_static_shapes_checks_every_shape_and_says_so(npu):
    sound = check(npu, "static", "check_parity", N=[2, 3, 2])
    assert (sound.status, "shapes fixed at N=3 (2 of 2)" in sound.message) == ("pass", True)
    wrong = check(npu, "static", "check_parity", "wrong_at_three", N=[2, 3, 5])
    assert (wrong.kind, "shapes fixed at N=3" in wrong.message) == ("mismatch", True)
    assert "fp16" not in wrong.message
    assert check(npu, "static", "check_parity", shape="?,4").status == "pass"
    assert check(npu, "static", "check_memcpy").status == "pass"
    assert check(npu, "static", "check_rebuilds").status == "not_run"


def test_float16_arithmetic_fails_until_it_is_declared(npu):
    verdict = check(npu, "plain", "check_parity", "half", shape="2,4")
    assert (verdict.kind, 'precision = "fp16"' in verdict.message) == ("mismatch", True)


def test_a_known_plugin_is_recognised_however_it_was_configured(tmp_path):
    provider_table("webgpu")
    import onnxruntime_ep_webgpu

    (tmp_path / "libacme.so").symlink_to(onnxruntime_ep_webgpu.get_library_path())
    config = """
        [targets.by-package]
        package = "onnxruntime_ep_webgpu"
        [targets.by-library]
        library = "libacme.so"
        options = { preferedLayout = "NCHW" }
    """
    with closing(open_run_context(tmp_path, config)) as run_context:
        run_context.target_pool.probe(["by-library"])
        for name in "by-package", "by-library":
            assert run_context.target_pool.workers[name].provider.reopens_device
        info = run_context.target_pool.infos["by-library"]
    assert "build_evidence" in info.offers
    assert "did you mean 'preferredLayout'" in " ".join(info.unknown_options)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("libonnxruntime_providers_qnn.so", "QNNExecutionProvider"),
        ("onnxruntime_providers_qnn.dll", "QNNExecutionProvider"),
        ("libonnxruntime_providers_acme.so", "libonnxruntime_providers_acme"),
        ("libqnn.so", "libqnn"),
        ("onnxruntime_providers_nv_tensorrt_rtx.dll", "NvTensorRTRTXExecutionProvider"),
    ],
)
def test_a_library_is_registered_under_the_name_that_the_runtime_knows(file, name):
    assert _name_from_file(Path(file)) == name


def test_a_copy_with_fixed_shapes_is_a_model_that_can_be_reduced(tmp_path):
    with closing(open_run_context(tmp_path)) as run_context:
        model = run_context.model("decoder_step", Path())
        form = next(static_forms(model, run_context.steps(model, {}, False), tmp_path))
        assert not any(
            spec.is_dynamic for spec in run_context.model(form.model.path, Path()).inputs
        )


@pytest.mark.parametrize(
    ("precision", "bits", "status"), [("fp16", 1, "pass"), ("fp16", 2, "fail"), ("fp32", 1, "fail")]
)
def test_an_exact_result_widened_from_16_bits_may_be_off_in_its_last_bit(
    npu, precision, bits, status
):
    model = npu.model(f"{HEADER}g (float[2,4] x) => (float[2,4] y) {{ y = Hardmax(x) }}", Path())
    steps = npu.steps(model, {}, False)[:1]
    record = npu.executors["cpu"].observe(model, steps, "run")
    y = record.runs[0].outputs["y"]
    run = replace(record.runs[0], outputs={"y": y * (1 + bits * np.finfo(y.dtype).eps)})
    answer = npu.oracle.answer(model, steps, precision)
    assert (
        parity.compare_outputs(record.but(runs=(run,)), steps, answer, precision).status == status
    )

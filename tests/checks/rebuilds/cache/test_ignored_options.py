"""Options that have no effect are reported, and those that have are not."""

import pytest

import epcheck
from epcheck.records.results import Result, Results
from epcheck.results.status import conclude
from support import HEADER, NEGATE, needs_dry, provider_table


def test_openvino_1_24_ignores_disable_dynamic_shapes(open_target):
    table = (
        provider_table("openvino") + "options = { disable_dynamic_shapes = true, cache_dir = 'a' }"
    )
    opened = open_target("openvino", table)
    (warning,) = opened.info.warnings
    assert warning.startswith("openvino: epcheck ignores cache_dir:")
    with pytest.raises(epcheck.CheckFailed, match="ignored disable_dynamic_shapes") as failure:
        opened.rebuilds(HEADER + NEGATE, N=[2, 4])
    assert failure.value.verdict.metrics["builds"] == [1, 0, 0]
    assert opened.rebuilds(HEADER + NEGATE.replace("N,", "2,")).status == "pass"


def test_misspelt_webgpu_option(open_target):
    options = "options = { preferedLayout = 'NCHW', validationMode = 'full' }"
    opened = open_target("webgpu", f"{provider_table('webgpu')}[targets.webgpu]\n{options}")
    (warning,) = opened.info.unknown_options
    passed = Result("m", "webgpu", "parity", "pass")
    assert conclude(Results(1, {}, {"webgpu": opened.info}, (passed,)))[0] == 3
    assert "'preferedLayout'" in warning
    assert warning.endswith("did you mean 'preferredLayout'?")


@needs_dry
def test_users_tensorrt_cache_is_not_dropped_in_silence(open_target, monkeypatch):
    monkeypatch.setenv("ORT_TENSORRT_FP16_ENABLE", "1")
    options = "trt_engine_cache_enable = 1, trt_engine_cache_path = 'mine', trt_fp16_enable = 1"
    opened = open_target("tensorrt-dry", f"[targets.tensorrt]\noptions = {{ {options} }}")
    about_options, about_variable = opened.info.warnings
    assert "ignores trt_engine_cache_enable, trt_engine_cache_path:" in about_options
    assert "ignores the variable ORT_TENSORRT_FP16_ENABLE" in about_variable

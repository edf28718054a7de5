"""The options, precision and advice that each provider gets from a target's table."""

import platform

import pytest

from epcheck import hardware
from epcheck.config.file import load_config
from epcheck.config.targets import catalogue
from epcheck.providers import provider_for, recognised
from epcheck.providers.cuda import cuda_cures
from epcheck.records.observations import Build
from epcheck.records.targets import TargetSpec

OVERRIDE = "NVIDIA_TF32_OVERRIDE"


@pytest.fixture
def target(tmp_path):
    def configured(name, table=""):
        (tmp_path / "epcheck.toml").write_text(f"[targets.{name}]\n{table}")
        spec = catalogue(load_config(None, tmp_path))[name]
        return provider_for(spec), spec

    return configured


def log_of(*texts):
    line = "2026-01-01 00:00:0{}.000000000 [I:onnxruntime:, provider.cc:1 Compile] {}\n"
    return "".join(line.format(second, text) for second, text in enumerate(texts))


@pytest.mark.parametrize("name", ["cuda", "cuda-plugin", "tensorrt", "nv-tensorrt-rtx"])
def test_tf32_is_off_on_every_nvidia_target_except_for_latency(target, name, monkeypatch):
    monkeypatch.delenv(OVERRIDE, raising=False)
    provider, spec = target(name)
    assert (provider.precision(spec), provider.environment(spec)[OVERRIDE]) == ("fp32", "0")
    timed = provider.as_shipped(spec)
    assert provider.precision(timed) == "tf32"
    assert OVERRIDE not in provider.environment(timed)


def test_tf32_that_the_user_turns_on_is_not_overridden_at_a_strict_tolerance(target):
    provider, spec = target("cuda", 'precision = "fp32"\noptions = { use_tf32 = true }')
    assert provider.environment(spec).get(OVERRIDE) is None


@pytest.mark.parametrize(
    ("loaded", "known_as"),
    [
        ("CUDAExecutionProvider", "cuda-plugin"),
        ("CudaPluginExecutionProvider", "cuda-plugin"),
        ("NvTensorRTRTXExecutionProvider", "nv-tensorrt-rtx"),
        ("QNNExecutionProvider", "qnn"),
        ("OpenVINOExecutionProvider", ""),
    ],
)
def test_a_library_is_recognised_by_the_provider_that_it_lists(loaded, known_as):
    spec = recognised(TargetSpec("mine", library="libmine.so"), [loaded])
    assert provider_for(spec).target_name == known_as
    assert bool(spec.static_shapes) == (known_as == "qnn")
    assert recognised(spec, [loaded]) == spec


def test_tensorrt_rtx_logs_its_builds_and_keeps_no_cache(target):
    options = 'options = { nv_runtime_cache_path = "mine", enable_cuda_graph = true }'
    provider, spec = target("nv-tensorrt-rtx", options)
    assert provider.options(spec, None) == {"enable_cuda_graph": "1", "nv_detailed_build_log": "1"}
    by_plugin = "[NvTensorRTRTX EP] TensorRT engine build for a took: 1500ms"
    log = log_of(by_plugin, "TensorRT engine build for b took: 20ms")
    assert provider.builds(log) == (Build("a", 1.5), Build("b", 0.02))


@pytest.mark.parametrize(
    ("missing", "cure"),
    [
        ("libcublas.so.13", "[cuda,cudnn]' 'nvidia-cublas~=13.0'"),
        ("cublas64_13.dll", "[cuda,cudnn]' 'nvidia-cublas~=13.0'"),
        ("libcublasLt.so.12", "[cuda,cudnn]' nvidia-cublas-cu12"),
        ("cublasLt64_12.dll", "[cuda,cudnn]' nvidia-cublas-cu12"),
        ("cudnn64_9.dll", "[cuda,cudnn]'"),
        ("libnvrtc.so.12", "[cuda,cudnn]'"),
        ("nvcuda.dll", "--gpus all)"),
        ("libcuda.so.1", "--gpus all)"),
    ],
)
def test_the_cure_suits_the_system_and_the_release_of_cuda(missing, cure):
    (given,) = cuda_cures({missing: ()})
    assert given.endswith(cure)


@pytest.mark.parametrize(
    ("machine", "options", "precision", "device"),
    [
        ("ARM64", "", "fp16", "Qualcomm NPU"),
        ("aarch64", "htp_bf16_enable = true", "bf16", "Qualcomm NPU"),
        ("ARM64", 'backend_type = "gpu"', "fp32", "Qualcomm GPU"),
        ("ARM64", 'backend_type = "cpu"', "fp32", "the processor"),
        ("ARM64", "backend_path = 'C:\\qnn\\QnnCpu.dll'", "fp32", "the processor"),
        ("x86_64", "", "fp32", "the processor"),
        ("x86_64", "soc_model = 57", "fp16", "the processor"),
    ],
)
def test_qnn_is_judged_and_named_by_its_backend(
    target, monkeypatch, machine, options, precision, device
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(hardware, "cpu_name", lambda: "the processor")
    monkeypatch.delenv("PROCESSOR_IDENTIFIER", raising=False)
    provider, spec = target("qnn", f"options = {{ {options} }}")
    assert (provider.precision(spec), provider.device(spec, "Hexagon NPU")) == (precision, device)
    assert len(provider.options(spec, None).keys() & {"backend_type", "backend_path"}) == 1


@pytest.mark.parametrize(
    ("name", "table", "static"),
    [
        ("qnn", "", True),
        ("npu", 'package = "onnxruntime_qnn"', True),
        ("qnn", "static_shapes = false", False),
        ("qnn", 'provider = "CPUExecutionProvider"', False),
    ],
)
def test_qnn_gets_fixed_shapes_unless_told_otherwise(target, name, table, static):
    assert bool(target(name, table)[1].static_shapes) == static


def test_qnn_shows_its_builds_and_a_misspelt_backend_in_its_log(target):
    provider, _ = target("qnn")
    log = log_of("FinalizeGraphs started.", "FinalizeGraphs completed.")
    assert (provider.builds(log), provider.ignored_options({}, log)) == ((Build(None, 1.0),), {})
    log = log_of("Failed to parse 'backend_type' value.")
    assert list(provider.ignored_options({"backend_type": "npu"}, log)) == ["backend_type"]


def test_a_table_may_give_a_known_plugins_name_to_any_library(target):
    provider, spec = target("qnn", 'library = "libacme.so"')
    assert (provider.name, spec.provider, spec.package) == (None, None, None)


@pytest.mark.parametrize(
    ("table", "precision", "options"),
    [
        ('options = { ModelCacheDirectory = "mine" }', "fp16", {}),
        ("options = { EnableOnSubgraphs = true }", "fp16", {"EnableOnSubgraphs": "1"}),
        ('precision = "fp32"', "fp32", {"ModelFormat": "MLProgram"}),
        ('options = { ModelFormat = "MLProgram" }', "fp32", {"ModelFormat": "MLProgram"}),
        ('options = { MLComputeUnits = "CPUOnly" }', "fp32", {"MLComputeUnits": "CPUOnly"}),
    ],
)
def test_core_ml_is_judged_by_its_format_and_units(target, table, precision, options):
    provider, spec = target("coreml", table)
    assert (provider.precision(spec), provider.options(spec, None)) == (precision, options)


def test_directml_gets_its_switch_as_a_word(target):
    provider, spec = target("directml", "options = { disable_metacommands = 1, device_id = 1 }")
    assert provider.options(spec, None) == {"disable_metacommands": "True", "device_id": "1"}

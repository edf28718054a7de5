"""Whether a target opens, and what `doctor` says when it doesn't."""

import importlib.util
import sysconfig
import venv
from pathlib import Path

import pytest

from epcheck import hardware
from epcheck.dry.elf_reader import needed_libraries
from epcheck.records.results import Results
from epcheck.results.status import conclude
from support import MLP, needs_dry, open_run_context


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, epcheck):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    epcheck.env["CUDA_VISIBLE_DEVICES"] = ""


def probe(folder, name, config=""):
    run_context = open_run_context(folder, config)
    run_context.target_pool.probe([name])
    run_context.close()
    return run_context.target_pool.infos[name]


@needs_dry
def test_cuda_without_a_gpu_exits_3_and_says_why(epcheck):
    run = epcheck.run(MLP, "--target", "cuda")
    assert run.status == 3
    assert "cuda can't be opened" in run.output
    assert "cure:" in run.output
    assert {(r["target"], r["status"]) for r in run.results()} == {("cuda", "not_run")}


@needs_dry
def test_doctor_lists_every_target_and_keeps_secrets(epcheck):
    epcheck.configure('[targets.cpu]\nenv = { TOKEN = "hunter2" }')
    shown = epcheck("doctor")
    names = {line.split()[0] for line in shown.output.splitlines()[2:] if line[:1].strip()}
    assert shown.status == 0
    assert names >= {"cpu", "cuda", "tensorrt", "tensorrt-profiles", "migraphx", "rocm", "openvino"}
    assert names >= {"webgpu", "cuda-dry", "tensorrt-dry", "tensorrt-profiles-dry", "migraphx-dry"}
    assert "ROCMExecutionProvider is gone from ONNX Runtime" in shown.output
    run = epcheck.run(MLP, "--target", "cpu")
    assert "hunter2" not in shown.output + run.output + str(run.file)
    assert epcheck("doctor", "--target", "rocm").status == 3


@needs_dry
def test_gpu_whose_provider_will_not_open_is_required(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "gpu_vendors", lambda: {"NVIDIA"})
    run_context = open_run_context(tmp_path)
    chosen = run_context.target_pool.choose([])
    run_context.close()
    assert {"cpu", "cuda", "cuda-dry"} <= set(chosen)
    assert conclude(Results(1, {}, run_context.target_pool.infos, ())) == (3, "can't open cuda")


def test_gpu_is_found_on_the_bus_without_its_driver(tmp_path, monkeypatch):
    device = tmp_path / "sys/bus/pci/devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    assert hardware.gpu_vendors(tmp_path) == set(), "hidden on purpose"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert hardware.gpu_vendors(tmp_path) == {"NVIDIA"}


def empty_library(path):
    """Writes a loadable library. numpy's simplest will do: it has no soname and needs little."""
    import numpy

    source = min(Path(numpy.__file__).parent.rglob("*.so"), key=lambda p: len(needed_libraries(p)))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.read_bytes())


@needs_dry
def test_pip_libraries_are_found_and_the_wrong_tensorrt_is_named(tmp_path):
    empty_library(tmp_path / "site/tensorrt_libs/libnvinfer.so.11")
    empty_library(tmp_path / "site/nvidia/cu13/lib/libcurand.so.10")
    config = f"[targets.tensorrt]\nenv = {{ PYTHONPATH = '{tmp_path}/site' }}"
    info = probe(tmp_path, "tensorrt", config)
    assert "libnvinfer.so.10 (found libnvinfer.so.11 instead)" in info.cause
    assert "libcurand" not in info.cause
    assert "replace TensorRT 11 with TensorRT 10" in info.cure


def test_two_wheels_that_overwrite_each_other(tmp_path):
    meta = tmp_path / "site/onnxruntime_openvino-1.24.1.dist-info"
    meta.mkdir(parents=True)
    (meta / "METADATA").write_text("Name: onnxruntime-openvino\nVersion: 1.24.1\n")
    (meta / "RECORD").write_text("onnxruntime/__init__.py,,\n")
    config = f"[targets.openvino]\nenv = {{ PYTHONPATH = '{tmp_path}/site' }}"
    info = probe(tmp_path, "openvino", config)
    assert "mix of onnxruntime wheels" in info.cause
    assert "onnxruntime-openvino 1.24.1" in info.cure
    assert "pip uninstall" in info.cure


def test_interpreter_that_is_missing_or_bare(tmp_path):
    config = '[targets.cpu]\npython = "bare/bin/python"'
    assert "can't start Python" in probe(tmp_path, "cpu", config).cause
    venv.create(tmp_path / "bare", symlinks=True)
    assert "has no numpy" in probe(tmp_path, "cpu", config).cause


def test_interpreter_with_only_numpy_and_onnxruntime(epcheck):
    venv.create(epcheck.folder / "vendor", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": epcheck.folder / "vendor"}))
    for entry in Path(importlib.util.find_spec("numpy").origin).parent.parent.iterdir():
        if entry.name in ("numpy", "numpy.libs", "onnxruntime"):
            (site / entry.name).symlink_to(entry)
    (site / "noisy.pth").write_text("import sys; sys.stdout.write('hello'); sys.stdout.flush()")
    epcheck.configure('[targets.cpu]\npython = "vendor/bin/python"')
    epcheck.write(
        "test_acme.py",
        """
        import importlib.util
        import pytest
        from epcheck import open_session

        def sees(names):
            return [name for name in names if importlib.util.find_spec(name)]

        def opens(path):
            return open_session(path).get_providers()

        @pytest.mark.ep(check="parity")
        def test_it(target, model):
            assert target.call(sees, ["onnx", "pytest", "numpy"]) == ["numpy"]
            assert target.call(opens, model("mlp").path) == [target.provider]
            target.check_parity(model("mlp"))
        """,
    )
    run = epcheck.pytest("--ep-target=cpu")
    assert run.one()["status"] == "pass", run.output


def test_library_that_is_no_plugin(tmp_path):
    (tmp_path / "libacme.so").write_text("junk")
    info = probe(tmp_path, "acme", '[targets.acme]\nlibrary = "libacme.so"')
    assert not info.available
    assert "libacme.so" in info.cause


def test_plugin_by_library_and_by_installed_package(epcheck, needs):
    needs("webgpu")
    import onnxruntime_ep_webgpu

    epcheck.configure(f"[targets.mine]\nlibrary = '{onnxruntime_ep_webgpu.get_library_path()}'")
    epcheck.write("site/onnxruntime_ep_acme.py", "from onnxruntime_ep_webgpu import *")
    epcheck.env["PYTHONPATH"] = str(epcheck.folder / "site")
    run = epcheck.run(MLP, "--check", "parity")
    for name in "mine", "acme":
        assert run.one(target=name)["status"] == "pass"
        assert run.file["targets"][name]["provider"] == "WebGpuExecutionProvider"
        assert "device_memory" in run.file["targets"][name]["offers"]


@pytest.mark.parametrize("device", ["BOGUS", "AUTO", "NPU"])
def test_openvino_that_silently_runs_on_the_cpu_provider_is_unavailable(epcheck, needs, device):
    needs("openvino")
    epcheck.configure(f'options = {{ device_type = "{device}" }}')
    assert epcheck("doctor", "--target", "openvino").status == 3

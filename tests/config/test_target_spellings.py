"""A target may be named in any usual spelling, such as `trt` or `CUDAExecutionProvider`."""

import json

import pytest

from epcheck import cli
from epcheck.baselines import file as baseline
from epcheck.baselines import names as baseline_names
from epcheck.config.file import load_config
from epcheck.config.targets import catalogue, named
from epcheck.errors import InputError
from epcheck.providers import BUILT_IN


def specs_of(folder, text=""):
    (folder / "epcheck.toml").write_text(text)
    return catalogue(load_config(None, folder))


def test_every_built_in_provider_by_its_own_name(tmp_path):
    specs = specs_of(tmp_path)
    for provider in BUILT_IN:
        if provider.target_name == "cuda-plugin":
            continue  # its provider's name means the built-in provider
        short = provider.name.removesuffix("ExecutionProvider")
        for typed in provider.name, provider.name.upper(), f" {short} ", f"{short} EP":
            assert named(typed, specs).name == provider.target_name
    assert named("TRT_profiles_dry", specs).name == "tensorrt-profiles-dry"
    assert named("TRT RTX", specs).name == "nv-tensorrt-rtx"
    assert named("CudaPluginExecutionProvider", specs).name == "cuda-plugin"
    with pytest.raises(InputError, match=r"'CUDDAExecutionProvider': did you mean 'cuda'"):
        named("CUDDAExecutionProvider", specs)
    with pytest.raises(InputError, match="unknown target"):
        named("VitisAIExecutionProvider", specs)


def test_tables_stacks_and_wraps(tmp_path):
    text = """
        targets.CUDAExecutionProvider.options = { a = 1 }
        targets.Acme = { provider = "RoadRunnerExecutionProvider", wraps = ["TensorRT"] }
        targets.both.stack = ["acme", "CPUExecutionProvider"]
    """
    specs = specs_of(tmp_path, text)
    assert specs["cuda"].options == specs["cuda-dry"].options == {"a": "1"}
    assert specs["Acme"].wraps == ("tensorrt",)
    assert [member.name for member in specs["both"].stack] == ["Acme", "cpu"]
    assert named("RoadRunnerExecutionProvider", specs).name == "Acme"
    with pytest.raises(InputError, match=r"targets\.trt and targets\.tensorrt are one target"):
        specs_of(tmp_path, "[targets.trt]\n[targets.tensorrt]")


def test_a_target_of_ones_own_keeps_its_name(tmp_path):
    specs = specs_of(tmp_path, "targets.trt.provider = 'TensorrtExecutionProvider'")
    assert not specs["tensorrt"].configured
    assert [named(name, specs).name for name in ("trt", "TensorRT")] == ["trt", "tensorrt"]


def test_a_misspelt_target_in_a_baseline_is_reported(tmp_path):
    passed = [{"target": name, "check": "parity", "case": "a"} for name in ("TRT", "cdua", "npu9")]
    specs = specs_of(tmp_path)
    file = baseline_names.respelt(baseline.BaselineFile(passed=passed), specs)
    assert [table.target for table in file.passed] == ["tensorrt", "cdua", "npu9"]
    assert list(baseline_names.misspelt_targets(file, specs)) == [("cdua", "cuda")]


def test_compare_and_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    common = {"case": "a", "check": "parity", "message": ""}
    results = [
        common | {"target": "cpu", "status": "pass"},
        common | {"target": "tensorrt", "status": "fail", "kind": "mismatch"},
    ]
    (tmp_path / "results.json").write_text(json.dumps({"format": 1, "results": results}))
    assert cli.main(["compare", ".", "--target", "CPUExecutionProvider", "--target", "trt"]) == 1
    assert cli.main(["compare", ".", "--target", "TensorRT", "--target", "trt"]) == 2
    written = """
        [[known]]
        case = "a"
        target = "TensorrtExecutionProvider"
        check = "parity"
        kind = "mismatch"
        reason = "mine"
        [[passed]]
        target = "CPU"
        check = "parity"
        case = ["a"]
    """
    (tmp_path / "known.toml").write_text(written)
    assert cli.main(["baseline", ".", "--baseline", "known.toml", "--prune"]) == 0
    assert (tmp_path / "known.toml").read_text() == written

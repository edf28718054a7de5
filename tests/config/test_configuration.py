"""The `[targets]` tables of the configuration file."""

import pytest

from epcheck.config.file import load_config
from epcheck.config.targets import catalogue, named
from epcheck.errors import InputError
from epcheck.providers import provider_for


def specs_of(folder, text, name="epcheck.toml", encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return catalogue(load_config(None, folder))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_are_relative_to_the_file_and_values_become_text(tmp_path, encoding):
    text = '[targets.acme]\nlibrary = "b/é.so"\npython = "v/python"\noptions = { a = 1, b = true }'
    specs_of(tmp_path, text, encoding=encoding)
    (tmp_path / "deeper").mkdir()
    spec = catalogue(load_config(None, tmp_path / "deeper"))["acme"]
    assert (spec.library, spec.python) == (str(tmp_path / "b/é.so"), str(tmp_path / "v/python"))
    assert spec.options == {"a": "1", "b": "true"}


def test_dry_twin_inherits_and_may_override(tmp_path):
    text = """
        [tool.epcheck.targets]
        cuda = { python = "python3.12", options = { a = "real", b = "real" } }
        cuda-dry = { options = { b = "dry" } }
    """
    specs = specs_of(tmp_path, text, "pyproject.toml")
    assert specs["cuda-dry"].python == "python3.12"
    assert specs["cuda-dry"].options == {"a": "real", "b": "dry"}
    assert specs["cuda"].options["b"] == "real"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[targets.cpu]\npyhton = 'x'", "targets.cpu: unknown key 'pyhton': did you mean 'python'"),
        ("[target.cpu]", "did you mean 'targets'"),
        ("[targets.tensorrrt]\npython = 'x'", "did you mean 'tensorrt'"),
        ("[targets.a]\nlibrary = 'x'\npackage = 'y'", "not both"),
        ("[targets.a]\nlibrary = 'x'\ndry = true", "no dry driver"),
        ("[targets.cpu]\noptions = 3", "targets.cpu.options"),
        ("[targets.cpu", "not valid TOML"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=r"epcheck\.toml") as caught:
        specs_of(tmp_path, text)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("CUDAExecutionProvider", "cuda"), ("trt", "tensorrt"), ("TensorRT-dry", "tensorrt-dry")],
)
def test_other_spellings(tmp_path, typed, name):
    assert named(typed, specs_of(tmp_path, "")).name == name


def test_nvidia_targets_run_strict_float32_unless_declared(tmp_path):
    strict = specs_of(tmp_path, "")
    assert provider_for(strict["cuda"]).options(strict["cuda"], None)["use_tf32"] == "0"
    tensorrt = provider_for(strict["tensorrt"])
    assert tensorrt.environment(strict["tensorrt"])["NVIDIA_TF32_OVERRIDE"] == "0"

    loose = specs_of(tmp_path, "[targets.tensorrt]\noptions = { trt_fp16_enable = true }")
    assert tensorrt.precision(loose["tensorrt"]) == "fp16"
    assert tensorrt.options(loose["tensorrt"], None)["trt_fp16_enable"] == "True"

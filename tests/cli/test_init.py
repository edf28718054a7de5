"""`epcheck init` writes a gate that is green today, and red once the model breaks."""

import tomllib

import numpy as np
import pytest
from stored_runs import HOSTILE, command

from epcheck.cli.init_text import Draft, ModelDraft, as_toml
from epcheck.records.targets import TargetInfo
from support import NEGATE, needs_dry

ISLAND = "island (float[N,4] x) => (float[N,4] y) { a = Relu(x) b = Hardmax(a) y = Neg(b) }"


@needs_dry
def test_the_gate_is_green_until_a_copy_appears(epcheck):
    epcheck.model("my model", NEGATE)
    done = epcheck("init", "my model.onnx")
    assert done.status == 0, done.output
    written = tomllib.loads((epcheck.folder / "epcheck.toml").read_text())
    assert {"cpu", "cuda-dry"} <= set(written["run"]["targets"])
    assert len(set(written["cases"]["my model"]["dims"]["N"])) > 1
    assert not done.folder.exists()
    assert epcheck.run().status == 0

    epcheck.model("my model", ISLAND)
    broken = epcheck.run("--target", "cuda-dry")
    assert (broken.status, broken.one(check="memcpy")["kind"]) == (1, "budget")


@needs_dry
def test_the_gate_is_green_with_one_stored_shape_and_red_once_a_copy_is_replaced(epcheck):
    epcheck.model("island", ISLAND)
    x = np.ones((3, 4), np.float32)
    epcheck.test_folder("stored", NEGATE, ({"x": x}, {"y": -x}))
    assert epcheck("init", "island.onnx", "stored").status == 0
    today = epcheck.run()
    assert (today.status, "known" in today.output) == (0, False), today.output

    epcheck.model("island", ISLAND.replace("Hardmax", "Celu"))
    broken = epcheck.run("--target", "cuda-dry", "--check", "memcpy")
    assert (broken.status, broken.one(status="fail")["case"]) == (1, "island")
    assert "for Celu" in broken.output
    assert "accept it with `epcheck baseline`.\n" in broken.output


def test_a_model_that_gets_no_verdict_is_named_and_not_accepted(epcheck):
    epcheck.model("noise", "g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }")
    assert "The outputs of noise get no verdict" in epcheck("init", "noise.onnx").output
    assert epcheck.run("--target", "cpu").status == 3


@pytest.mark.parametrize("is_unique", [True, False])
def test_any_name_stays_text(is_unique):
    model = ModelDraft(HOSTILE, (), is_unique, {HOSTILE: [1], "a.b": [2]})
    text = as_toml(Draft([HOSTILE], {"cpu": TargetInfo(True)}, [], {"gpu": HOSTILE}, [model]))
    written = tomllib.loads(text)
    assert written["run"] == {"paths": [HOSTILE], "targets": ["cpu"], "out": "reports"}
    assert written.get("cases") == ({HOSTILE: {"dims": model.dims}} if is_unique else None)


@pytest.mark.parametrize(
    ("name", "text"), [("epcheck.toml", ""), ("pyproject.toml", "[tool.epcheck]"), ("m.onnx", "?")]
)
def test_nothing_is_written_over_a_configuration_or_for_a_bad_model(
    tmp_path, monkeypatch, capsys, name, text
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(text)
    status, output = command(capsys, "init", "m.onnx")
    assert (status, name in output) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: text}

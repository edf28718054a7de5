"""The `[cases."NAME"]` tables of the configuration."""

import numpy as np
import onnx
import pytest

from epcheck.errors import InputError
from epcheck.records.overrides import Override
from support import open_run_context, parse

SCALED = 'g (float[N,2] "input.1", float[2] s) => (float[N,2] y) { y = Mul("input.1", s) }'


@pytest.fixture
def run_context(tmp_path):
    def build(config, **options):
        for folder in "ab":
            (tmp_path / folder).mkdir(exist_ok=True)
            onnx.save(parse(SCALED), tmp_path / folder / "net.onnx")
        return open_run_context(tmp_path, config, **{"path": [tmp_path / "a"], **options})

    return build


def feeds(run_context):
    model = run_context.load(run_context.settings.cases[0])
    return [step.feeds for step in run_context.steps(model, run_context.settings.dims, True)]


def test_a_table_gives_inputs_and_sizes(run_context):
    config = """
        [cases."n*"]
        inputs = { input.1 = "5..6", s = 7 }
        dims = { N = [3, 5] }
        [cases.net]
        inputs = { s = [1, 2] }
        [cases.other]
        inputs = "never opened.npz"
    """
    steps = feeds(run_context(config))
    assert [step["input.1"].shape for step in steps] == [(3, 2), (5, 2)]
    assert all(step["input.1"].min() >= 5 and step["s"].tolist() == [1, 2] for step in steps)


def test_flags_outrank_the_table_whose_files_lie_beside_it(run_context, tmp_path):
    np.savez(tmp_path / "d.npz", s=np.float32([8, 9]))
    config = '[cases.net]\ninputs = "d.npz"\ndims.N = 3'
    assert feeds(run_context(config))[0]["s"].tolist() == [8, 9]

    (step,) = feeds(run_context(config, input=["s=0"], dim=["N=6"]))
    assert (step["input.1"].shape, step["s"].tolist()) == ((6, 2), [0, 0])


@pytest.mark.parametrize("name", ["a/net", "a/net.onnx", "a/*"])
def test_a_table_holds_whatever_else_runs(run_context, tmp_path, name):
    config = f'[cases."{name}"]\ntolerance = {{ atol = 1, reason = "why" }}'
    alone, both = run_context(config).settings, run_context(config, path=[tmp_path]).settings
    assert alone.override_for("a/net", "cpu") == Override("why", 0, 1)
    assert both.override_for("a/net", "cpu") == Override("why", 0, 1)
    assert both.override_for("b/net", "cpu") is None


def test_an_override_can_be_limited_to_targets(run_context):
    config = """
        [cases.net]
        tolerance = [
          { rtol = 1e-3, reason = "all" },
          { rtol = 0.1, atol = 1e-5, reason = "fast math", targets = ["CUDA", "trt"] },
        ]
    """
    settings = run_context(config).settings
    assert settings.override_for("net", "tensorrt") == Override("fast math", 0.1, 1e-5)
    assert settings.override_for("net", "cpu") == Override("all", 1e-3, 0)
    assert settings.override_for("network", "cuda") is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tolerance = { rtol = 1 }", "give the `reason`"),
        ("tolerance = { rtol = 1, reason = ' ' }", "give the `reason`"),
        ("tolerance = { reason = 'r' }", "give `rtol`, `atol` or both"),
        ("tolerance = { rtol = -1, reason = 'r' }", "rtol: Input should be greater"),
        ("tolerance = { atol = inf, reason = 'r' }", "atol: Input should be a finite"),
        ("tolerance = { atol = true, reason = 'r' }", "atol: expected a number"),
        ("tolerance = { atol = 1, reason = 'r', targets = [] }", "targets: .*at least 1"),
        ("tolerance = { atol = 1, reason = 'r', targets = 'cudaa' }", "did you mean 'cuda'"),
        ("rtol = 1", r"goes in `tolerance = \{"),
        ("input = { s = 1 }", "did you mean 'inputs'"),
        ("inputs = 3", "inputs: expected a table"),
        ("inputs = { input_1 = 1 }", "did you mean 'input.1'"),
        ("inputs = { s = [1, 2, 3] }", "inputs.s: 3 values don't fill"),
        ("inputs = { s = {} }", "not a number"),
        ("dims = { n = 1 }", "dims: unknown dimension 'n'"),
        ("dims = { N = -1 }", "dims.N"),
        ("dims = { N = [1, 2], T = [1, 2, 3] }", "dims: lists advance together"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(run_context, line, cause):
    with pytest.raises(InputError, match=rf"epcheck\.toml: cases.*{cause}"):
        feeds(run_context(f"[cases.net]\n{line}"))

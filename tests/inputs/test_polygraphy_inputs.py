"""Inputs from the JSON file that Polygraphy saves."""

import base64
import io
import json

import numpy as np
import pytest

from epcheck.errors import InputError

TEXT = "g (float[N,2] x, float[N,2] other) => (float[N,2] y) { y = Add(x, other) }"
X = np.arange(6, dtype=np.float32).reshape(3, 2)


def encoded(array):
    content = io.BytesIO()
    np.save(content, array)
    return {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}


@pytest.fixture
def steps_from(run_context_with, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build(items, config="", flags=("in.json",), encoding="utf-8", **dims):
        (tmp_path / "in.json").write_text(json.dumps(items, indent=4), encoding)
        run_context = run_context_with(config, input=flags)
        return run_context.steps(run_context.model(TEXT), dims, with_stored=True)

    return build


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"encoding": "utf-16"},
        {"flags": ["x=in.json"]},
        {"flags": [], "config": '[cases.g]\ninputs = "in.json"'},
    ],
)
def test_each_item_is_a_run_and_other_inputs_fit_it(steps_from, how):
    steps = steps_from([{"x": encoded(X)}, {"x": encoded(-X[:1])}], **how)
    assert [step.feeds["x"].tolist() for step in steps] == [X.tolist(), [[0, -1]]]
    assert [step.feeds["other"].shape for step in steps] == [(3, 2), (1, 2)]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([], "expected a list of inputs by name"),
        ({"lst": [], "polygraphy_class": "RunResults"}, "expected a list of inputs by name"),
        ([{"x": [1, 2]}], "item 0: 'x' is no array"),
        ([{"x": {"array": "k05VT*"}}], "item 0: 'x' is damaged"),
        ([{"x": {"array": encoded(X)["array"][:-8]}}], "item 0: damaged or truncated"),
        ([{"x": {"tensor": "UEs="}}], "pickled PyTorch tensor"),
        ([{"x": encoded(np.array([{}]))}], "never unpickles"),
        ([{"x": encoded(X)}, {"other": encoded(X)}], "only one of items 0 and 1 has 'other'"),
        ([{"x": encoded(X)}, {"x": encoded(X.T)}], r"in.json: item 1: has shape \[2, 3\]"),
    ],
)
def test_bad_files(steps_from, items, cause):
    with pytest.raises(InputError, match=cause):
        steps_from(items)


def test_a_list_of_sizes_is_not_silently_dropped(steps_from):
    with pytest.raises(InputError, match="its input file lists the runs"):
        steps_from([{"x": encoded(X)}] * 2, N=(3, 4))

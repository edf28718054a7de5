"""The models that come with epcheck are valid, and would reveal the bugs that they are for."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from epcheck.inputs.generate import generate
from epcheck.loading.discover import shipped_cases
from epcheck.loading.load import checker_complaint, load

CASES = {case.id: case for case in shipped_cases()}
EVERY_BATCH = {"N": range(1, 17)}


def on_cpu(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.path, options, providers=["CPUExecutionProvider"])


# The deployed kinds use operators of ONNX Runtime that onnx neither checks nor evaluates.
@pytest.fixture(params=[name for name in CASES if CASES[name].path.parent.name != "deployed"])
def shipped_model(request, tmp_path):
    return load(CASES[request.param], tmp_path)


def test_ids_are_the_stems():
    assert {"mlp", "cpu_island"} <= set(CASES)
    assert all(case.shipped and case.id == case.path.stem for case in CASES.values())


def test_it_is_valid_small_and_old_enough_for_every_runtime(shipped_model):
    proto = onnx.load(shipped_model.path)
    assert checker_complaint(shipped_model) is None
    assert proto.ir_version <= 10
    assert proto.opset_import[0].version <= 21
    assert proto.ByteSize() < 250_000  # the largest holds a sum of 768 terms
    assert "N" in shipped_model.dims


def test_the_reference_and_the_cpu_agree_at_every_batch(shipped_model):
    session, reference = on_cpu(shipped_model), ReferenceEvaluator(str(shipped_model.path))
    for step in generate(shipped_model, {}) + generate(shipped_model, EVERY_BATCH):
        outputs = zip(session.run(None, step.feeds), reference.run(None, step.feeds), strict=True)
        for got, expected in outputs:
            assert got.shape == expected.shape
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def test_a_stale_output_would_show_in_the_default_steps(shipped_model):
    session = on_cpu(shipped_model)
    first, second = generate(shipped_model, {})[:2]
    assert first.dims == second.dims
    before, after = session.run(None, first.feeds)[0], session.run(None, second.feeds)[0]
    assert np.abs(before - after).max() > 0.01 * np.abs(before).max()


def test_the_transformer_ignores_padded_tokens_and_no_others(tmp_path):
    model = load(CASES["transformer"], tmp_path)
    session, feeds = on_cpu(model), generate(model, {})[0].feeds
    kept = feeds["attention_mask"] == 1
    changed = {**feeds, "input_ids": np.where(kept, feeds["input_ids"], 0)}
    unmasked = {**feeds, "attention_mask": np.ones_like(feeds["attention_mask"])}
    plain, same, other = (session.run(None, f)[0][kept] for f in (feeds, changed, unmasked))
    np.testing.assert_allclose(same, plain, atol=1e-6)
    assert np.abs(other - plain).max() > 0.01


def test_the_detector_suppresses_and_keeps_far_from_any_tie(tmp_path):
    model = load(CASES["detector"], tmp_path)
    session, counts = on_cpu(model), set()
    for step in generate(model, EVERY_BATCH):
        _, scores, selected = session.run(None, step.feeds)
        for image, row in enumerate(scores[:, 0]):
            kept = (selected[:, 0] == image).sum()
            assert kept == (row > 0.25).sum() - 4
            assert np.diff(np.sort([*row, 0.25])).min() > 0.015
            counts.add(kept)
    assert len(counts) > 2
    assert min(counts) >= 4


@pytest.mark.parametrize("name", [name for name in CASES if "if" in name.split("_")])
def test_both_branches_are_taken(name, tmp_path):
    model = load(CASES[name], tmp_path)
    flag = model.inputs[1].name
    assert {bool(step.feeds[flag]) for step in generate(model, {})} == {True, False}

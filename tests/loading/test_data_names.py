"""Test data whose tensors have other names than the graph's."""

import numpy as np
import pytest

from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.loading.load import load
from support import Epcheck

TEXT = """g (float[2] left, float[2] right) => (float[2] difference, float[2] total) {
    difference = Sub(left, right) total = Add(left, right) }"""
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture
def folder_with(tmp_path):
    return lambda name, *data_set: Epcheck(tmp_path).test_folder(name, TEXT, data_set)


@pytest.mark.parametrize(
    ("names", "doubtful"),
    [(("data_0", "data_1"), True), (("left:0", "Right"), True), (("left", "other"), False)],
)
def test_other_names_go_by_position(folder_with, tmp_path, names, doubtful):
    folder = folder_with("m", dict(zip(names, (A, B), strict=True)), {})
    (step,) = load(Case("m", folder), tmp_path).stored
    assert (step.feeds["left"].tolist(), step.feeds["right"].tolist()) == ([5, 7], [1, 2])
    assert step.renamed[-1] == (names[1], "right")
    assert step.order_is_doubtful == doubtful


@pytest.mark.parametrize(
    ("inputs", "outputs", "cause"),
    [
        (["right:0", "left:0"], [], "Its number says 'left', but its name is like 'right'"),
        (["right", "lefft"], [], "input_0.pb already holds input 'right'"),
        (["left", "right"], ["totall"], "says 'difference', but its name is like 'total'"),
        (["left", "right", "third"], [], "holds 'third', which is no input"),
    ],
)
def test_names_that_speak_for_another_order(folder_with, tmp_path, inputs, outputs, cause):
    folder = folder_with("m", dict.fromkeys(inputs, A), dict.fromkeys(outputs, A))
    with pytest.raises(InputError, match=cause):
        load(Case("m", folder), tmp_path)


def test_a_number_counts_only_if_the_named_files_keep_to_theirs(folder_with, tmp_path):
    folder = folder_with("m", {"data": A, "right": B}, {})
    (folder / "test_data_set_0/input_1.pb").rename(folder / "test_data_set_0/input_2.pb")
    with pytest.raises(InputError, match=r"input_2\.pb is out of order"):
        load(Case("m", folder), tmp_path)


@pytest.mark.slow
def test_a_pass_names_the_match_and_a_swap_is_no_failure(folder_with, run_context_with):
    run_context, outputs = run_context_with(), {"out_0": A - B, "out_1": A + B}
    verdict = run_context.check("cpu", "check_parity", folder_with("m", {"p": A, "q": B}, outputs))
    assert verdict.status == "pass"
    assert "matched by position: 'p' as 'left', 'q' as 'right'" in verdict.message
    with pytest.raises(InputError, match="the files are in another order"):
        run_context.check("cpu", "check_parity", folder_with("swap", {"q": B, "p": A}, outputs))
    wrong = folder_with("wrong", {"left": A, "q": B}, {"out_0": A, "total": A + B})
    assert run_context.check("cpu", "check_parity", wrong).kind == "mismatch"

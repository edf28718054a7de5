"""On edge values, what correct providers give passes, and a nearby wrong output fails."""

import numpy as np
import pytest

nan, inf = np.nan, np.inf
u8 = np.uint8
LOWEST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize(
    ("body", "output", "feeds", "correct", "wrong"),
    [
        (
            "y = ArgMax<axis = 1, select_last_index = 1>(x)",
            "int64",
            {"x": [[nan, nan], [1, 2], [2, 1]]},
            np.array([[0], [1], [0]]),
            np.array([[0], [0], [0]]),
        ),
        ("y = Clip(x)", "float", {"x": [nan, 1, 2]}, [LOWEST, 1, 2], [LOWEST, 0, 2]),
        ("y = ThresholdedRelu(x)", "float", {"x": [nan, 0, 2]}, [nan, 0, 2], [nan, nan, 2]),
        ("y = Softmax(x)", "float", {"x": [inf, 1, 2]}, [nan, 0, 0], [nan, 0.3, 0.7]),
        (
            'y = BitShift<direction = "LEFT">(x, k)',
            "uint8",
            {"x": u8([3, 3, 3]), "k": u8([7, 1, 2])},
            u8([255, 6, 12]),
            u8([255, 6, 13]),
        ),
        (
            "y = InstanceNormalization(x, s, b)",
            "float",
            {"x": [[[1.5]]], "s": [1], "b": [0.25]},
            [[[0.25003]]],
            [[[0.251]]],
        ),
    ],
    ids=["two NaNs", "default bound", "NaN handed on", "infinite logit", "shift", "constant row"],
)
def test_correct_answer_passes_and_a_wrong_one_fails(ask, body, output, feeds, correct, wrong):
    question = ask(f"{{ {body} }}", f"{output}[] y", **feeds)
    assert question.status(correct) in ("pass", "inconclusive")
    assert question.status(wrong) == "fail"


def test_remainder_of_nothing_has_an_answer(ask):
    empty = np.zeros((0, 2), np.float32)
    assert ask("{ y = Mod<fmod = 1>(x, k) }", x=empty, k=[0.3, 0.7]).status(empty) == "pass"

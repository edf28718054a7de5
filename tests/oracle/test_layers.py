"""Each node is judged on the provider's own values of its inputs."""

import numpy as np
import pytest

from epcheck.model.types import Step
from epcheck.records.arithmetic import Arithmetic

WIDENED = "g (float[3] x) => (float[3] y) { half = Cast<to = 10>(x) y = Cast<to = 1>(half) }"
QUANTIZED = """g (float[1000] x) => (float[1000] y) <float step = {0.1}, int8 zero = {0}> {
    codes = QuantizeLinear(x, step, zero) y = DequantizeLinear(codes, step, zero) }"""


def judged(run_context, text, x, **tensors):
    model, steps = run_context.model(text), [Step({"x": x}, {})]
    return run_context.oracle.judge_nodes(model, steps, [tensors], "fp32", Arithmetic())[0]


@pytest.mark.parametrize(("factor", "is_right"), [(1, True), (1.01, False)])
def test_a_node_may_have_read_a_value_before_it_was_rounded(run_context, factor, is_right):
    x = np.float32([1.00042, 0.33333, 0.01])  # the first one rounds to a whole number
    nodes = judged(run_context, WIDENED, x, half=x.astype(np.float16), y=x * np.float32(factor))
    assert nodes["half"].difference is None
    assert (nodes["y"].difference is None) == is_right


@pytest.mark.parametrize(
    ("count", "steps", "is_right"), [(9, 1, True), (99, 1, False), (1, 2, False)]
)
def test_a_few_codes_may_be_one_step_off(run_context, count, steps, is_right):
    codes = np.random.default_rng(0).integers(-100, 100, 1000).astype(np.int8)
    x = np.float32(codes * 0.1 + 0.01)
    codes[:count] += steps
    nodes = judged(run_context, QUANTIZED, x, codes=codes, y=codes * np.float32(0.1))
    assert (nodes["codes"].difference is None) == is_right
    assert nodes["y"].difference is None  # it is right for the codes that it got


def halves(body, width=32):
    return f"g (float16[{width}] x) => (float16[{width}] y) {body}"


def test_a_mask_does_not_widen_the_tolerance_of_the_other_elements(run_context):
    x = np.float16([-10000] * 24 + [1.5] * 8)
    nodes = judged(run_context, halves("{ y = Add(x, x) }"), x, y=np.where(x > 0, 2.2 * x, 2 * x))
    assert nodes["y"].difference.startswith("8 of 32 elements")


def test_large_16_bit_values_are_whole_numbers_but_were_rounded(run_context):
    body = "<float16 big = {27100}> { shifted = Add(x, big) y = Sub(shifted, big) }"  # 3000
    x = np.random.default_rng(0).normal(size=32).astype(np.float16)
    nodes = judged(run_context, halves(body), x, shifted=x + np.float16(3000), y=x)
    assert [node.difference for node in nodes.values()] == [None, None]


def test_a_node_may_have_read_a_value_before_it_overflowed(run_context):
    x = np.float16([300, 2, 3, 4])
    squares = np.float16([np.inf, 4, 9, 16])
    text = halves("{ squares = Mul(x, x) y = Sqrt(squares) }", 4)
    assert judged(run_context, text, x, squares=squares, y=x)["y"].difference is None
    assert judged(run_context, text, x, squares=squares, y=x + 1)["y"].difference

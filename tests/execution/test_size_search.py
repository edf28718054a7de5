"""Default sizes that a model refuses give way to sizes that it takes."""

from contextlib import closing

import pytest
import small_decoders

from epcheck.execution.size_limits import find_limits
from epcheck.execution.size_search import SizeSearch
from support import open_run_context

pytestmark = pytest.mark.slow

HEADER = """<ir_version: 9, opset_import: ["": 17],
    metadata_props: ["epcheck.weights w": "normal 0 1"]> g """
ADD = "(float[N,K] x, float[5] w) => (float[N,K] y) { y = Add(x, w) }"


@pytest.fixture(scope="module")
def run_context(tmp_path_factory):
    with closing(open_run_context(tmp_path_factory.mktemp("sizes"), header=HEADER)) as context:
        yield context


def shapes(run_context, text, **dims):
    return [s.feeds["x"].shape for s in run_context.steps(run_context.model(text), dims, True)]


def test_a_dimension_gets_the_size_that_the_error_names_and_the_batch_still_varies(run_context):
    assert shapes(run_context, ADD) == [(2, 5), (2, 5), (4, 5), (1, 5)]


def test_given_sizes_stay(run_context):
    assert shapes(run_context, ADD, N=[3]) == [(3, 5)]
    assert shapes(run_context, ADD, K=[3]) == [(2, 3)]


def test_dimensions_that_must_be_equal_become_equal(run_context):
    text = "(float[A,B] x, float[C,D] z, float[1] w) => (float[A,D] y) { y = MatMul(x, z) }"
    for step in run_context.steps(run_context.model(text), {}, True):
        assert step.dims["B"] == step.dims["C"] > 1


def test_an_input_without_a_rank_gets_the_one_that_runs(run_context):
    text = "(float[] x, float[2,5,3,3] w) => (float[] y) { y = Conv(x, w) }"
    assert shapes(run_context, text)[0] == (2, 5, 224, 224)


def test_sizes_that_would_fill_the_memory_shrink(run_context):
    text = "(float[A,B,C,D,E,F,G,H] x, float[1] w) => (float[] y) { y = ReduceMax(x) }"
    assert shapes(run_context, text)[0] == (2, *[8] * 7)


def test_a_decoders_loop_stays_within_a_hidden_position_table(run_context):
    steps = run_context.steps(run_context.model(small_decoders.GPT2), {}, True)
    assert max(step.tokens.total for step in steps) == 16


def test_a_failure_on_valid_inputs_is_not_avoided(run_context):
    search = SizeSearch(run_context.cpu, run_context.settings.timeouts, lambda *_: None)
    assert search.steps(run_context.model(ADD), {}, {})[0].feeds["x"].shape == (2, 16)


POSITIONS = """(float[N,T] x, float[1,ROWS] w) => (float[N,T] y)
    <int64[1] zero = {0}, int64[1] one = {1}> {
    length = Shape<start = 1>(x) positions = Slice(w, zero, length, one) y = Add(x, positions) }"""


@pytest.mark.parametrize(
    ("text", "last"),
    [
        (POSITIONS.replace("ROWS", "64"), (1, 24)),
        (POSITIONS.replace("ROWS", "16"), (1, 8)),
        ("(float[N,T,K] x, float[16] w) => (float[N,T,K] y) { y = Add(x, w) }", (1, 24, 16)),
        ("(float[N,C,H,W] x, float[1] w) => (float[] y) { y = Add(x, w) }", (1, 3, 256, 256)),
        ("(float[N,3,H,W] x, float[224,224] w) => (float[] y) { y = Add(x, w) }", (1, 3, 224, 224)),
        ("(float[N,samples] x, float[1] w) => (float[] y) { y = Add(x, w) }", (1, 24000)),
    ],
)
def test_the_last_run_varies_each_other_dimension_that_the_model_lets_vary(run_context, text, last):
    *others, found = shapes(run_context, text)
    assert found == last
    assert [shape[0] for shape in others] == [2, 2, 4]
    assert len({shape[1:] for shape in others}) == 1


def guessed_and_limits(run_context, text, **dims):
    model = run_context.model(text)
    steps = run_context.steps(model, dims, True)
    return steps[0].guessed, find_limits(model, steps, run_context.shape_probe)


def test_a_guessed_length_is_limited_by_the_position_table(run_context):
    text = POSITIONS.replace("ROWS", "64")
    assert guessed_and_limits(run_context, text) == (("N", "T"), {"T": (1, 64)})
    assert guessed_and_limits(run_context, text, N=[1, 8]) == (("T",), {"T": (1, 64)})
    assert guessed_and_limits(run_context, text, T=[4, 8]) == (("N",), {})
    unchanged = guessed_and_limits(run_context, text, N=[2, 2, 4, 1], T=[16, 16, 16, 24])
    assert unchanged == (("N", "T"), {"T": (1, 64)})


def test_rows_before_the_first_position_dont_count(run_context):
    text = """(float[N,T] x, float[66] w) => (float[N,T] y) <int64 one = {1}, int64 two = {2}> {
        shape = Shape(x) length = Gather(shape, one) end = Add(length, two)
        ids = Range(two, end, one) positions = Gather(w, ids) y = Add(x, positions) }"""
    assert guessed_and_limits(run_context, text)[1] == {"T": (1, 64)}


def test_a_vocabulary_is_no_limit(run_context):
    text = "(int64[N,T] x, float[64,2] w) => (float[N,T,2] y) { y = Gather(w, x) }"
    assert guessed_and_limits(run_context, text)[1] == {}

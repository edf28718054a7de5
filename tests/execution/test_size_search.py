"""Default sizes that a model refuses give way to sizes that it takes."""

from contextlib import closing

import pytest
import small_decoders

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

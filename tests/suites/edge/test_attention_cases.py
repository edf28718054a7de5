"""The generated attention cases are valid, hold what their labels say, and show real defects."""

import functools

import numpy as np
import pytest

from epcheck.loading.load import load_generated
from epcheck.model.types import Step
from epcheck.oracle.kernels.attention import KERNELS
from epcheck.suites import edge
from epcheck.suites.large import attention as large_attention

WITHOUT_CPU_KERNEL = """GemmaRotaryEmbedding PackedAttention PackedMultiHeadAttention PagedAttention
    DecoderAttention LongformerAttention RemovePadding RestorePadding SparseAttention"""


@functools.cache
def specs():
    """The cases of both suites, by their names without the domain."""
    listed = *edge.plans(0), *large_attention.case_specs()
    return {s.name.replace("com.microsoft.", "ms."): s for s in listed if s.subject in KERNELS}


def model_of(run_context, spec):
    graph = spec.build()
    steps = [Step(feeds, {}) for feeds in graph.feeds]
    return load_generated(spec.name, graph.model(), steps, run_context.scratch)


def test_every_operator_with_a_reference_has_cases():
    assert {spec.subject for spec in specs().values()} == set(KERNELS)


def test_rows_of_different_lengths_fit_their_cache():
    [feeds] = specs()["attention/ms.GroupQueryAttention-18-float32-qwen_batch"].build().feeds
    totals = feeds["seqlens_k"] + 1
    assert totals.min() < totals.max() == feeds["total_sequence_length"]
    assert feeds["past_key"].shape[2] > totals.max()


def test_a_long_cache_is_only_read_by_one_token():
    [feeds, _] = specs()["shapes/ms.MultiHeadAttention-18-float16-long"].build().feeds
    assert feeds["query"].shape[1] == 1
    assert feeds["past_key"].shape[2] > 2048


@pytest.mark.slow
def test_the_cpu_provider_passes_a_case_of_each_operator_and_the_reference_answers_all(
    run_context_with,
):
    run_context = run_context_with()
    chosen = {s.subject: s for name, s in specs().items() if name.endswith(("-mixed", "-crowded"))}
    assert set(chosen) == set(KERNELS)
    for op, spec in chosen.items():
        model = model_of(run_context, spec)
        if op.removeprefix("com.microsoft.") in WITHOUT_CPU_KERNEL.split():
            expected = run_context.oracle.answer(model, model.stored, "fp32")[0]
            assert np.std(next(iter(expected.values())).value) > 0.1, op
        else:
            assert run_context.check("cpu", "check_parity", model).status == "pass", op

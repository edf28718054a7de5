"""A decoder's steps are a prompt and then single tokens, and its inputs agree with each other."""

import numpy as np
import pytest
import small_decoders

from epcheck.inputs.generate import generate
from epcheck.inputs.given import parse_inputs
from epcheck.loading.load import load_text
from epcheck.shipped import MODELS
from support import with_header


@pytest.fixture
def steps_of(tmp_path):
    def make(text, *inputs, **dims):
        return generate(load_text(with_header(text), tmp_path), dims, parse_inputs(inputs))

    return make


def test_prompts_lie_on_both_sides_of_32_tokens_and_a_padded_batch_follows(tmp_path):
    steps = generate(
        load_text((MODELS / "deployed/int4_decoder.onnxtxt").read_text(), tmp_path), {}
    )
    assert [tuple(step.tokens) for step in steps] == [
        *((1, 0, 1), (1, 1, 1), (1, 2, 1), (1, 0, 31), (1, 31, 1), (1, 32, 1)),
        *((1, 0, 32), (1, 32, 1), (1, 0, 128), (1, 128, 1), (2, 0, 5), (2, 5, 1)),
    ]
    assert steps[-1].feeds["attention_mask"].tolist() == [[1] * 6, [1, 1, 1, 0, 0, 1]]
    assert steps[-1].feeds["past_key1"].shape == (2, 2, 5, 16)
    assert steps[-1].carried["past_key1"] == (1, "present_key1")
    assert steps[8].feeds["input_ids"].max() == 95


@pytest.mark.parametrize(("name", "limit"), [("FROM_MASK", 40), ("FIXED_CACHE", 48)])
def test_a_rotary_table_or_a_cache_limits_the_tokens(steps_of, name, limit):
    assert max(step.tokens.total for step in steps_of(getattr(small_decoders, name))) == limit


def test_lengths_that_are_inputs_count_the_real_tokens(steps_of):
    steps = steps_of(small_decoders.FIXED_CACHE)
    lengths = [(step.feeds["a"].tolist(), int(step.feeds["b"])) for step in steps]
    assert lengths[3:5] == [([30], 31), ([31], 32)]
    assert lengths[-2:] == [([4, 2], 5), ([5, 3], 6)]


def test_a_merged_decoder_takes_its_branch_and_its_cross_cache_from_the_prompt(steps_of):
    prompt, _, second = steps_of(small_decoders.MERGED)[3:6]
    assert [step.feeds["use_cache_branch"].item() for step in (prompt, second)] == [False, True]
    assert prompt.feeds["attention_mask"].shape == (1, 31)
    assert second.feeds["cache_position"].tolist() == [32]
    assert second.carried["past_key_values.0.encoder.key"] == (2, "present.0.encoder.key")
    assert second.feeds["encoder_hidden_states"] is prompt.feeds["encoder_hidden_states"]


def test_an_additive_mask_is_causal_and_hides_the_unused_slots(steps_of):
    prompt, following = steps_of(small_decoders.SCATTERED)[-2:]
    assert np.array_equal(prompt.feeds["mask"][0, 0] == 0, np.tri(5, 12, dtype=bool))
    assert (following.feeds["mask"][1, 0, 0] == 0).nonzero()[0].tolist() == [0, 1, 2, 5]


def test_a_state_starts_at_zero(steps_of):
    assert not steps_of(small_decoders.RECURRENT)[0].feeds["past_conv.0"].any()


@pytest.mark.parametrize(
    ("dims", "past", "mask"),
    [
        ({"seq": [8]}, (1, 2, 0, 16), (1, 8)),
        ({"past": [7]}, (1, 2, 7, 16), (1, 8)),
        ({"total": [9], "seq": [4]}, (1, 2, 5, 16), (1, 9)),
        ({"batch": [3]}, (3, 2, 16, 16), (3, 17)),
    ],
)
def test_given_sizes_replace_the_loop_and_the_others_follow(steps_of, dims, past, mask):
    (step,) = steps_of(small_decoders.FROM_MASK, **dims)
    assert (step.feeds["past_key"].shape, step.feeds["attention_mask"].shape) == (past, mask)
    assert not step.carried


def test_given_values_are_kept_and_the_others_follow(steps_of):
    step = steps_of(small_decoders.FIXED_CACHE, "a=[20]")[0]
    assert (step.feeds["a"].tolist(), int(step.feeds["b"])) == ([20], 21)
    step = steps_of(small_decoders.FROM_MASK, "past_key=3")[1]
    assert (step.feeds["past_key"] == 3).all()
    assert list(step.carried) == ["past_value"]


def test_hidden_states_are_no_cache(steps_of):
    text = """g (float[N,T,4] hidden_states, float[4] b) => (float[N,T,4] hidden_states_out) {
        hidden_states_out = Add(hidden_states, b) }"""
    assert not any(step.carried for step in steps_of(text))


def test_a_cache_that_nothing_renews_is_not_sized_like_an_image(steps_of):
    text = "g (float[N,H,P,D] past_key) => (float[N,H,P,D] y) { y = Neg(past_key) }"
    assert steps_of(text)[0].feeds["past_key"].shape == (2, 16, 16, 16)

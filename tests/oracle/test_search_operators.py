"""Tests the evaluation of GreedySearch and the beam searches against the CPU provider."""

import numpy as np
import pytest

from epcheck.worker.sessions import compile_silently
from support import parse

pytestmark = pytest.mark.slow

VOCABULARY, END, PAD = 12, 2, 1
LOGITS = f"float[B,S,{VOCABULARY}] logits"
CACHE = "float[B,1,{0},8] {1}_key, float[B,1,{0},8] {1}_value"
GPT = f"""decoder = d (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
    float[2,B,2,P,4] past_0) => ({LOGITS}, float[2,B,2,T,4] present_0) {{
    t = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(t, p)
    a, present_0 = com.microsoft.Attention <num_heads = 2, unidirectional = 1>
        (x, qkv, bias, attention_mask, past_0)
    logits = MatMul(a, head) }}"""
# One layer of self attention and one of cross attention, which both subgraphs run.
LAYERS = """x = Gather(words, {tokens})
    a, new_key, new_value = com.microsoft.MultiHeadAttention <num_heads = 1> (x, x, x {past})
    c = com.microsoft.MultiHeadAttention <num_heads = 1> (a, cross_key, cross_value {mask})
    s = Add(a, c) logits = MatMul(s, head)"""
CROSS = """axes = Constant <value_ints = [1]> () cross_key = Unsqueeze(encoder_hidden_states, axes)
    cross_value = Neg(cross_key)"""
EMBED = "encoder_hidden_states = Gather(words, encoder_input_ids)"
T5_INPUTS = "int32[B,E] encoder_input_ids, int32[B,E] encoder_attention_mask"
T5_MASK = ', "", encoder_attention_mask'


def encoder_and_decoder(inputs, encode, mask="", decodes_first=True):
    own, new, cross = CACHE.format("P", "own"), CACHE.format("T", "new"), CACHE.format("E", "cross")
    encoder = f"({inputs}) => ({cross}) {{ {encode} {CROSS} }}"
    if decodes_first:
        layers = LAYERS.format(tokens="decoder_input_ids", past="", mask=mask)
        encoder = f"""({inputs}, int32[B,S] decoder_input_ids) => ({LOGITS},
            float[B,E,8] encoder_hidden_states, {new}, {cross}) {{ {encode} {CROSS} {layers} }}"""
    layers = LAYERS.format(tokens="input_ids", past=', "", "", "", own_key, own_value', mask=mask)
    given_mask = "int32[B,E] encoder_attention_mask," if mask else ""
    text = f"""decoder_start_token_id = 3, encoder = e {encoder},
        decoder = d (int32[B,1] input_ids, {given_mask} {own}, {cross}) => ({LOGITS}, {new})
        {{ {layers} }}"""
    for part in "key", "value":  # ONNX Runtime checks these names
        text = text.replace(f"new_{part}", f"present_{part}_self_0")
        text = text.replace(f"cross_{part}", f"present_{part}_cross_0")
    return text


def int32(*values):
    return np.array(values, np.int32)


def weights(seed):
    shapes = {"words": (VOCABULARY, 8), "places": (16, 8), "qkv": (8, 24), "bias": (24,)}
    shapes["head"] = (8, VOCABULARY)
    rng = np.random.default_rng(seed)
    return {k: (0.6 * rng.standard_normal(v)).astype(np.float32) for k, v in shapes.items()}


class Search:
    """A search with its inputs, the CPU provider's outputs, and the oracle's answer."""

    def __init__(self, ask, op, settings, *inputs, seed=0, **changed_weights):
        feeds = {f"x{i}": x for i, x in enumerate(inputs) if x is not None}
        names = ", ".join('""' if x is None else f"x{i}" for i, x in enumerate(inputs))
        outputs = ["y"] if op == "GreedySearch" else ["y", "scores"]
        declared = ", ".join(["int32[] y", "float[] scores"][: len(outputs)])
        body = f"""{{ {", ".join(outputs)} = com.microsoft.{op}
            <eos_token_id = {END}, pad_token_id = {PAD}, {settings}> ({names}) }}"""
        feeds |= weights(seed) | changed_weights
        self.question = ask(body, declared, **feeds)
        typed = ", ".join(
            f"{'int32' if x.dtype == np.int32 else 'float'}{list(x.shape)} {name}"
            for name, x in feeds.items()
        )
        header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        model = parse(f"{header} g ({typed}) => ({declared}) {body}").SerializeToString()
        self.outputs = dict(zip(outputs, compile_silently(model)(feeds), strict=True))

    def verdict(self, **changed):
        return self.question.verdict(provider="CPUExecutionProvider", **self.outputs | changed)

    def status_with_another_token(self):
        y = self.outputs["y"].copy()
        y[..., 3] = (y[..., 3] + 1) % VOCABULARY
        return self.verdict(y=y).status


PROMPTS, LENGTH = int32([5, 7, 4], [PAD, 9, 6]), int32(9)
BANS = int32(*np.arange(VOCABULARY) != 8), int32(*np.arange(2 * VOCABULARY).reshape(2, -1) % 3 > 0)
BEAMS = LENGTH, int32(1), int32(3), int32(2), np.float32([1.3])
FEATURES = np.random.default_rng(0).standard_normal((2, 5, 8)).astype(np.float32)
WHISPER = encoder_and_decoder(
    "float[B,E,8] encoder_input_ids", "encoder_hidden_states = Tanh(encoder_input_ids)"
)
CASES = {
    "greedy": ("GreedySearch", GPT, PROMPTS, LENGTH),
    "greedy with bans": (
        *("GreedySearch", f"no_repeat_ngram_size = 2, {GPT}"),
        *(PROMPTS, LENGTH, int32(6), np.float32([1.5]), *BANS, int32([0, 1, 1], [0, 1, 1])),
    ),
    "beams": ("BeamSearch", GPT, PROMPTS[1:], *BEAMS),
    "beams with bans": (
        *("BeamSearch", f"no_repeat_ngram_size = 2, early_stopping = 1, {GPT}"),
        *(PROMPTS, *BEAMS, np.float32([1.5]), *BANS),
    ),
    "T5": (
        *("BeamSearch", f"model_type = 1, {encoder_and_decoder(T5_INPUTS, EMBED, T5_MASK)}"),
        *(PROMPTS[1:], *BEAMS),
    ),
    "T5 whose encoder only encodes": (
        *("BeamSearch", f"model_type = 1, {encoder_and_decoder(T5_INPUTS, EMBED, T5_MASK, False)}"),
        *(PROMPTS[:1], *BEAMS),
    ),
    "Whisper": (
        *("WhisperBeamSearch", f"model_type = 2, early_stopping = 1, {WHISPER}"),
        *(FEATURES, *BEAMS, *[None] * 4, int32([3, 4], [3, 5]), *[None] * 3, np.float32([0.7])),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_provider_passes_and_another_token_fails(ask, name):
    search = Search(ask, *CASES[name])
    assert search.verdict().status == "pass", search.verdict().message
    assert search.status_with_another_token() == "fail"
    if "scores" in search.outputs:
        assert search.verdict(scores=search.outputs["scores"] * 1.001).status == "fail"


def test_another_token_proves_nothing_where_rounding_decides(ask):
    head = np.repeat(weights(0)["head"][:, ::2], 2, 1)
    head[:, 1::2] *= np.float32(1 + 1e-7)
    assert Search(ask, *CASES["greedy"], head=head).status_with_another_token() == "inconclusive"


def test_positions_after_the_last_greedy_step_are_not_judged(ask):
    only_the_end = int32(*np.arange(VOCABULARY) == END)
    search = Search(ask, *CASES["greedy"], int32(0), None, only_the_end)
    y = search.outputs["y"].copy()
    y[:, 4:] = 77
    assert search.verdict(y=y).status == "pass"
    assert search.status_with_another_token() == "fail"

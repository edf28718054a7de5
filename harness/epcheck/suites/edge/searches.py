"""The edge suite's cases for GreedySearch and the beam searches, which run a tiny language model.

The model's subgraphs are written in ONNX's text format, and read its weights from the outer graph.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.schemas import USUAL_OPSET
from epcheck.suites.builder.values import Array, Random, seeded_random
from epcheck.suites.edge.parsed_graph import ParsedGraph

VOCABULARY, END, PAD = 12, 2, 1
_LOGITS = f"float[B,S,{VOCABULARY}] logits"
_CACHE = "float[B,1,{0},8] {1}_key, float[B,1,{0},8] {1}_value"
_GPT = f"""decoder = d (int32[B,S] input_ids, int32[B,S] position_ids, int32[B,T] attention_mask,
    float[2,B,2,P,4] past_0) => ({_LOGITS}, float[2,B,2,T,4] present_0) {{
    t = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(t, p)
    a, present_0 = com.microsoft.Attention <num_heads = 2, unidirectional = 1>
        (x, qkv, bias, attention_mask, past_0)
    logits = MatMul(a, head) }}"""
# One layer of self attention and one of cross attention, which both subgraphs run.
_LAYERS = """x = Gather(words, {tokens})
    a, new_key, new_value = com.microsoft.MultiHeadAttention <num_heads = 1> (x, x, x {past})
    c = com.microsoft.MultiHeadAttention <num_heads = 1> (a, cross_key, cross_value {mask})
    s = Add(a, c) logits = MatMul(s, head)"""
_CROSS = """axes = Constant <value_ints = [1]> () cross_key = Unsqueeze(encoder_hidden_states, axes)
    cross_value = Neg(cross_key)"""


def _encoder_and_decoder(inputs: str, encode: str, mask: str = "", decodes: bool = True) -> str:
    """The attributes of a model with an encoder, which may decode the first tokens too."""
    own, new = _CACHE.format("P", "own"), _CACHE.format("T", "new")
    cross = _CACHE.format("E", "cross")
    encoder = f"({inputs}) => ({cross}) {{ {encode} {_CROSS} }}"
    if decodes:
        layers = _LAYERS.format(tokens="decoder_input_ids", past="", mask=mask)
        encoder = f"""({inputs}, int32[B,S] decoder_input_ids) => ({_LOGITS},
            float[B,E,8] encoder_hidden_states, {new}, {cross}) {{ {encode} {_CROSS} {layers} }}"""
    layers = _LAYERS.format(tokens="input_ids", past=', "", "", "", own_key, own_value', mask=mask)
    given_mask = "int32[B,E] encoder_attention_mask," if mask else ""
    text = f"""decoder_start_token_id = 3, encoder = e {encoder},
        decoder = d (int32[B,1] input_ids, {given_mask} {own}, {cross}) => ({_LOGITS}, {new})
        {{ {layers} }}"""
    for part in "key", "value":  # ONNX Runtime checks these names
        text = text.replace(f"new_{part}", f"present_{part}_self_0")
        text = text.replace(f"cross_{part}", f"present_{part}_cross_0")
    return text


def int32(*values: Any) -> Array:
    return np.array(values, np.int32)


_t5 = functools.partial(
    _encoder_and_decoder,
    "int32[B,E] encoder_input_ids, int32[B,E] encoder_attention_mask",
    "encoder_hidden_states = Gather(words, encoder_input_ids)",
    ', "", encoder_attention_mask',
)
_WHISPER = _encoder_and_decoder(
    "float[B,E,8] encoder_input_ids", "encoder_hidden_states = Tanh(encoder_input_ids)"
)
_PROMPTS, _LENGTH = int32([5, 7, 4], [PAD, 9, 6]), int32(9)
_PENALTY = np.array([1.5], np.float32)
_BANS = (
    int32(*np.arange(VOCABULARY) != 8),
    int32(*np.arange(2 * VOCABULARY).reshape(2, -1) % 3 > 0),
)
_BEAMS = _LENGTH, int32(1), int32(3), int32(2), np.array([1.3], np.float32)
_FEATURES = seeded_random("features").standard_normal((2, 5, 8)).astype(np.float32)

SEARCHES: dict[str, tuple[Any, ...]] = {
    "greedy": ("GreedySearch", _GPT, _PROMPTS, _LENGTH),
    "greedy+bans": (
        *("GreedySearch", f"no_repeat_ngram_size = 2, {_GPT}"),
        *(_PROMPTS, _LENGTH, int32(6), _PENALTY, *_BANS, int32([0, 1, 1], [0, 1, 1])),
    ),
    "gpt": ("BeamSearch", _GPT, _PROMPTS[1:], *_BEAMS),
    "gpt+bans": (
        *("BeamSearch", f"no_repeat_ngram_size = 2, early_stopping = 1, {_GPT}"),
        *(_PROMPTS, *_BEAMS, _PENALTY, *_BANS),
    ),
    "t5": ("BeamSearch", f"model_type = 1, {_t5()}", _PROMPTS[1:], *_BEAMS),
    "t5+plain_encoder": (
        *("BeamSearch", f"model_type = 1, {_t5(decodes=False)}"),
        *(_PROMPTS[:1], *_BEAMS),
    ),
    "whisper": (
        *("WhisperBeamSearch", f"model_type = 2, early_stopping = 1, {_WHISPER}"),
        *(_FEATURES, *_BEAMS, *[None] * 4, int32([3, 4], [3, 5]), *[None] * 3),
        np.array([0.7], np.float32),
    ),
}
"""By the label of a case: the operator, the text of its attributes, and its inputs."""


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields a case for each search. The seed decides the weights."""
    for label, (op_type, *_) in SEARCHES.items():
        op = f"com.microsoft.{op_type}"
        name = f"sequences/{op}-{USUAL_OPSET}-float32-{label}"
        yield CaseSpec(name, functools.partial(_build, label, f"{seed}/{name}"), op)


def model_weights(rng: Random) -> dict[str, Array]:
    """The weights that the subgraphs read, by name."""
    shapes = {"words": (VOCABULARY, 8), "places": (16, 8), "qkv": (8, 24), "bias": (24,)}
    shapes["head"] = (8, VOCABULARY)
    return {k: (0.6 * rng.standard_normal(v)).astype(np.float32) for k, v in shapes.items()}


def search_node(op_type: str, settings: str, *inputs: Array | None) -> tuple[str, str]:
    """The text of a search's outputs, and of its node. Its inputs are `x0`, `x1` and so on."""
    names = ", ".join('""' if x is None else f"x{index}" for index, x in enumerate(inputs))
    results, outputs = "y, scores", "int32[?, ?, ?] y, float[?, ?] scores"
    if op_type == "GreedySearch":
        results, outputs = "y", "int32[?, ?] y"
    tokens = f"eos_token_id = {END}, pad_token_id = {PAD}"
    return outputs, f"{results} = com.microsoft.{op_type} <{tokens}, {settings}> ({names})"


def _build(label: str, seed: str) -> ParsedGraph:
    inputs = {f"x{i}": [x] for i, x in enumerate(SEARCHES[label][2:]) if x is not None}
    return ParsedGraph(*search_node(*SEARCHES[label]), inputs, model_weights(seeded_random(seed)))

"""The large suite's attention and rotary embeddings, at the sizes of today's language models.

The nodes come from the operators' recipes, with overrides for their sizes and features. Long
prompts and long caches have fewer heads than the model, since the reference's time grows with both.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.nodes import ConstantMode
from epcheck.suites.builder.recipes.attention_variants import standard_attention
from epcheck.suites.builder.recipes.contrib.attention_parts import rotary_caches
from epcheck.suites.builder.recipes.registry import RECIPES, Call, MakeCall
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.large.calls import call_case

Settings = Mapping[str, Any]
"""The one option for each of a recipe's named choices."""

_GQA = "com.microsoft.GroupQueryAttention"
_MHA = "com.microsoft.MultiHeadAttention"
_PROJECTING = "com.microsoft.Attention"
_TYPES = "float32", "float16"
_CONSTANT_MODES: dict[str, ConstantMode] = {_GQA: "inputs", _PROJECTING: "weights"}
"""As in exported models, the lengths are inputs and the projection's weights are initializers."""


@dataclass(frozen=True)
class _AttentionLayer:
    """The attention of a kind of model, and the operator that an exporter gives it."""

    op: str
    name: str
    heads: int
    kv_heads: int
    head_size: int
    features: Settings = field(default_factory=dict)
    long_prompt: int = 260
    long_cache: int = 1030


_CAUSAL = {"unidirectional": 1, "is_causal": 1}
_GPT_OSS = {"packed": True, "rotation": "whole", "head_sink": True, "local_window_size": 128}
_LAYERS = (
    _AttentionLayer(_GQA, "llama", 32, 8, 128, long_cache=4100),
    _AttentionLayer(_GQA, "qwen", 14, 2, 64, long_prompt=1030, long_cache=8200),
    _AttentionLayer(_GQA, "gpt_oss", 64, 8, 64, _GPT_OSS, long_cache=4100),
    _AttentionLayer(_GQA, "phi2", 8, 8, 80, {"rotation": "partial"}),
    _AttentionLayer(_GQA, "phi3", 8, 8, 96, {"packed": True}),
    _AttentionLayer(_GQA, "gemma", 8, 4, 256, {"local_window_size": 512}, long_prompt=520),
    _AttentionLayer(_MHA, "bert", 12, 12, 64, long_prompt=1030, long_cache=4100),
    _AttentionLayer(_MHA, "vision", 16, 16, 80, {"bias": True}),
    _AttentionLayer(_MHA, "llama", 16, 16, 128, _CAUSAL, long_cache=4100),
    _AttentionLayer(_MHA, "phi3", 8, 8, 96, _CAUSAL),
    _AttentionLayer(_MHA, "gemma", 4, 4, 256, _CAUSAL),
    _AttentionLayer(_PROJECTING, "bert", 12, 12, 64, {"mask": "right padding"}, long_prompt=520),
    _AttentionLayer(_PROJECTING, "gpt", 4, 4, 128, _CAUSAL, long_cache=4100),
    _AttentionLayer("Attention", "bert", 12, 12, 64, long_prompt=1030),
    _AttentionLayer("Attention", "llama", 32, 8, 128, _CAUSAL, long_cache=4100),
    _AttentionLayer("Attention", "phi2", 8, 8, 80, {"causal mask": True}),
    _AttentionLayer("Attention", "phi3", 8, 8, 96, _CAUSAL),
    _AttentionLayer("Attention", "gemma", 8, 4, 256, _CAUSAL),
)
_ROTARY_HEADS = (32, 128), (14, 64), (8, 80), (8, 96), (4, 256)


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `attention`."""
    for dtype in _TYPES:
        for layer in _LAYERS:
            yield from _layer_cases(layer, dtype)
        yield from _rotary_cases(dtype)
        yield from _linear_attention_cases(dtype)


def _layer_cases(layer: _AttentionLayer, dtype: str) -> Iterator[CaseSpec]:
    """Yields prompts on each side of a tile of 32 tokens, a long prompt, and decoding steps."""

    def node(phase: str, tokens: int, past: int, heads: int, kv_heads: int) -> Settings:
        return {
            "phase": phase,
            "tokens": tokens,
            "past": past,
            "batch": 1,
            "heads": heads if layer.op in (_MHA, _PROJECTING) else (heads, kv_heads),
            "head size": layer.head_size,
            "input width": layer.heads * layer.head_size,
            **layer.features,
        }

    all_heads, group = (layer.heads, layer.kv_heads), layer.heads // layer.kv_heads
    few_heads, two_groups = (2, 1 if group > 1 else 2), (2 * group, 2)
    nodes_by_label = {
        "short": [node("prompt", 31, 0, *all_heads), node("step", 1, 256, *all_heads)],
        "tiles": [node("prompt", tokens, 0, *two_groups) for tokens in (32, 33, 128)],
        "prompt": [node("prompt", layer.long_prompt, 0, *few_heads)],
        "cache": [node("step", 1, layer.long_cache, *two_groups)],
    }
    if layer.name == "llama":
        nodes_by_label["chunk"] = [node("chunk", 40, 300, *two_groups)]
    if layer.op == _GQA:
        batched = {"batch": 3, "ragged": True, "spare slots": 30}
        nodes_by_label["batch"] = [{**node("step", 1, 290, *two_groups), **batched}]
    for label, nodes in nodes_by_label.items():
        yield _case(layer.op, dtype, f"{layer.name}_{label}", nodes)


def _rotary_cases(dtype: str) -> Iterator[CaseSpec]:
    """Yields both rotary embeddings for each size of head, and at positions past 65,536."""
    sizes_by_label = {
        f"heads{size}": [(heads, size, 1, 4100), (heads, size, 33, 1), (2, size, 260, 1)]
        for heads, size in _ROTARY_HEADS
    }
    sizes_by_label["far"] = [(2, 16, 1030, 70000)]
    for label, sizes in sizes_by_label.items():
        names = "heads", "head size", "tokens", "past"
        nodes = [dict(zip(names, each, strict=True), batch=1) for each in sizes]
        yield _case("com.microsoft.RotaryEmbedding", dtype, label, nodes)
        calls = [functools.partial(_standard_rotary_embedding, *each) for each in sizes]
        yield call_case("attention", "RotaryEmbedding", dtype, label, calls)


def _standard_rotary_embedding(
    heads: int, size: int, tokens: int, past: int, d: NodeChoices
) -> Call:
    """ONNX's RotaryEmbedding of tokens that follow a past, with packed or split heads."""
    shape = (1, heads, tokens, size) if d.flip("split") else (1, tokens, heads * size)
    return Call(
        RandomOperand(shape),
        position_ids=past + np.arange(tokens)[None],
        num_heads=heads,
        interleaved=d.attribute("interleaved"),
        **rotary_caches(past + tokens, size // 2),
    )


def _linear_attention_cases(dtype: str) -> Iterator[CaseSpec]:
    """Yields a step and a prompt past one chunk of 64 tokens, at the head size of Qwen3.5."""
    sizes = {"batch": 1, "head sizes": (128, 128), "tokens": 70}
    nodes = [
        {**sizes, "phase": "step", "heads": (16, 32)},
        {**sizes, "phase": "prompt", "heads": (1, 2)},
    ]
    for op in "com.microsoft.LinearAttention", "com.microsoft.GatedDeltaNet":
        yield _case(op, dtype, "qwen", nodes)


def _case(op: str, dtype: str, label: str, nodes: Sequence[Settings]) -> CaseSpec:
    """A case with a node of the operator's recipe for each of the settings."""
    make = standard_attention if op == "Attention" else RECIPES[op].make
    calls = [functools.partial(_call, make, settings) for settings in nodes]
    return call_case("attention", op, dtype, label, calls, mode=_CONSTANT_MODES.get(op, "usual"))


def _call(make: MakeCall, settings: Settings, d: NodeChoices) -> Call:
    return make(replace(d, overrides={name: (value,) for name, value in settings.items()}))

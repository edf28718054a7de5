"""Kernels for the operators that converters use on text: Tokenizer and MurmurHash3."""

import re
import struct

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Kernel, Node, Values

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"
_32_BITS = 0xFFFFFFFF


def _compile(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern, or raises if Python and RE2 might match it differently."""
    # RE2 takes the longest alternative, where Python takes the first. It also has more classes.
    if re.search(r"\||\[:|[*+?}]\?", re.sub(r"\\.", "x", pattern)):
        raise NotImplementedError("Python may match this pattern differently")
    return re.compile(pattern, re.ASCII)


def _tokens(node: Node, text: str) -> list[str]:
    separators = [separator.decode() for separator in node.attributes.get("separators", [])]
    if separators == [""] or node.attributes.get("tokenexp") == ".":
        return list(text)
    if separators:
        tokens = [text]
        for pattern in map(_compile, separators):
            tokens = [part for t in tokens for part in pattern.split(t)[:: pattern.groups + 1]]
    else:
        tokens = [match[0] for match in _compile(node.attributes["tokenexp"]).finditer(text)]
    return [token for token in tokens if len(token) >= node.attributes["mincharnum"]]


def _tokenizer(node: Node, x: Array) -> Values:
    if not x.size:
        return (x,)
    rows = [_tokens(node, text) for text in x.ravel().tolist()]
    if node.attributes["mark"] and any(rows):
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
    length = max(map(len, rows))
    padded = [row + [node.attributes["pad_value"]] * (length - len(row)) for row in rows]
    return (np.array(padded, object).reshape(*x.shape, length),)


def _rotate(word: int, bits: int) -> int:
    word &= _32_BITS
    return (word << bits | word >> (32 - bits)) & _32_BITS


def _murmur(data: bytes, seed: int) -> int:
    """Austin Appleby's MurmurHash3_x86_32."""
    state = seed & _32_BITS
    for index, (word,) in enumerate(struct.iter_unpack("<I", data + bytes(-len(data) % 4))):
        state ^= (_rotate(word * 0xCC9E2D51, 15) * 0x1B873593) & _32_BITS
        if index < len(data) // 4:  # a partial last word skips this
            state = (_rotate(state, 13) * 5 + 0xE6546B64) & _32_BITS
    state ^= len(data)
    state = ((state ^ (state >> 16)) * 0x85EBCA6B) & _32_BITS
    state = ((state ^ (state >> 13)) * 0xC2B2AE35) & _32_BITS
    return state ^ (state >> 16)


def _murmur_hash(node: Node, x: Array) -> Values:
    if x.dtype.kind == "f":
        raise NotImplementedError("floats arrive as float64, so their original bytes are lost")
    keys = [item.encode() if isinstance(item, str) else item.tobytes() for item in x.flat]
    hashes = np.array([_murmur(key, node.attributes.get("seed", 0)) for key in keys], np.uint32)
    dtype = np.uint32 if node.attributes.get("positive", 1) else np.int32
    return (hashes.astype(dtype).reshape(x.shape),)


KERNELS = {
    "com.microsoft.Tokenizer": Kernel(
        _tokenizer, "mark mincharnum pad_value separators tokenexp", "exact"
    ),
    "com.microsoft.MurmurHash3": Kernel(_murmur_hash, "positive seed", "exact"),
}

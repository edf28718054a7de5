"""The large suite's quantized products, embeddings and experts, at the sizes of language models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import RECIPES, Call
from epcheck.suites.builder.recipes.contrib.block_quantized import packed_codes
from epcheck.suites.builder.recipes.contrib.operands import weight_scales
from epcheck.suites.builder.recipes.registry import MakeCall
from epcheck.suites.large.calls import call_case

_ROWS = (1, 2, 7, 15, 128)
"""These reach the kernels for a vector, for a partial tile, and for a matrix."""
_BLOCK_SIZES_BY_SHAPE = {
    (4096, 1024): (32, 128),
    (2880, 32): (32, 64),
    (14336, 256): (32, 128),
    (256, 14336): (32, 128),
}
"""By K and N."""


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `quantized`."""
    for dtype in "float32", "float16":
        yield from _products(dtype)
        yield from _experts(dtype)
        for vocabulary, width, bits in (151936, 256, 4), (32000, 768, 8):
            calls = [_embedding(vocabulary, width, bits)]
            yield _case("GatherBlockQuantized", dtype, f"{vocabulary}x{width}", calls)
        calls = [_sized(rows, k=2048, n=1024, block_size=64) for rows in (1, 15)]
        yield _case("MatMulBnb4", dtype, "4096x1024", calls)
    calls = [_sized(rows, k=3072, n=768) for rows in (1, 128)]
    yield _case("DynamicQuantizeMatMul", "float32", "3072x768", calls)
    yield _case("MatMulIntegerToFloat", "uint8", "3072x768", calls)


def _products(dtype: str) -> Iterator[CaseSpec]:
    """Yields cases of MatMulNBits. The two types take the block sizes in opposite turns."""
    for (k, n), block_sizes in _BLOCK_SIZES_BY_SHAPE.items():
        calls = []
        for turn, rows in enumerate(_ROWS, start=dtype == "float16"):
            block_size = block_sizes[turn % 2]
            calls.append(_sized(rows, k=k, n=n, block_size=block_size, accuracy_level=None))
        yield _case("MatMulNBits", dtype, f"{k}x{n}", calls)
    for label, bits, level in ("level4", 4, 4), ("bits8", 8, None), ("bits2", 2, None):
        settings = {"k": 4096, "n": 520, "bits": bits, "accuracy_level": level}
        calls = [_sized(rows, block_size=32, **settings) for rows in (1, 15, 65)]
        yield _case("MatMulNBits", dtype, label, calls)


def _experts(dtype: str) -> Iterator[CaseSpec]:
    """Yields cases of a few wide experts, and of many narrow ones."""
    for op, hidden in ("MoE", 768), ("QMoE", 2880):
        wide = {"hidden": hidden, "inner": 192, "experts": 4, "k": 2, "block_size": 32}
        yield _case(op, dtype, "wide", [_sized(rows, **wide) for rows in (1, 15)])
        many = {"experts": 128, "k": 8, "block_size": 32, "least hidden": 64, "least inner": 64}
        yield _case(op, dtype, "many", [_sized(rows, **many) for rows in (1, 33)])


def _embedding(vocabulary: int, width: int, bits: int) -> MakeCall:
    """A table, and indices that are at its ends, next to powers of two, and anywhere."""

    def make(d: NodeChoices) -> Call:
        notable = [0, vocabulary - 1, -1, -vocabulary, 255, 256, 32767, 32768, 65535, 65536]
        indices = [index for index in notable if index < vocabulary]
        indices += d.random("indices").randint(vocabulary, size=128).tolist()
        blocks = (vocabulary, width // 32)
        return Call(
            packed_codes((vocabulary, width), bits),
            np.array([indices]),
            weight_scales(blocks, 0.01),
            packed_codes(blocks, bits),
            bits=bits,
            block_size=32,
            output_ranks={0: 3},
        )

    return make


def _sized(rows: int, **choices: Any) -> MakeCall:
    """The operator's recipe for one sequence of so many rows, with some of its choices fixed."""
    choices |= {"rank": 3, "batch0": 1, "tokens": rows}
    overrides = {name: (value,) for name, value in choices.items()}
    return lambda d: RECIPES[d.op].make(replace(d, overrides=overrides))


def _case(op: str, dtype: str, label: str, calls: list[MakeCall]) -> CaseSpec:
    return call_case("quantized", f"com.microsoft.{op}", dtype, label, calls)

"""Recipes for the operators whose weights are packed into bytes, with a scale for each block.

`recipes/__init__.py` explains the notation.
"""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import (
    layer_width,
    microsoft,
    random_indices,
    token_shape,
    weight,
    weight_codes,
    weight_scales,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, Shape

_MAX_BLOCK_COUNT = 17
_MAX_GATHERED = 2**18
"""Limits the elements that a row of indices gathers, since no operand is as large."""


def _length_in_blocks(d: NodeChoices, name: str, block_size: int) -> int:
    """Chooses a length of whole blocks. A small size counts blocks, and a large one elements."""
    size = d.size(name, empty=False, fixed=True)
    return block_size * (size if size <= _MAX_BLOCK_COUNT else math.ceil(size / block_size))


def _signed_scales(shape: Shape, bits: int) -> RandomOperand:
    """Scales that give weights of about 0.1. Symmetric quantizers write negative ones too."""
    return weight(shape, lambda x: (x + np.copysign(0.5, x)) / 2 ** (bits + 2))


def packed_codes(shape: Shape, bits: int) -> RandomOperand:
    """Integers of so many bits, packed along the last axis. Each row is padded to whole bytes."""
    return weight_codes((*shape[:-1], math.ceil(shape[-1] * bits / 8)))


@recipe(microsoft("MatMulNBits"), "finite_only")
def matmul_nbits(d: NodeChoices) -> Call:
    """Tokens times packed weights, perhaps with packed zero points and a bias."""
    bits = d.pick("bits", (4,) if d.common else (4, 8, 4))
    block_size = d.pick("block_size", (32, 16, 128, 32, 64))
    tokens = token_shape(d)
    k = _length_in_blocks(d, "k", block_size) - d.pick("missing columns", (0,))
    n, blocks = layer_width(d, "n"), math.ceil(k / block_size)
    zeros = {
        None: None,
        "packed": packed_codes((n, blocks), bits),
        "float": weight((n, blocks), lambda x: (x / 4 + 1) * 2 ** (bits - 1), d.dtype),
    }
    return Call(
        RandomOperand((*tokens, k)),
        packed_codes((n, blocks, block_size), bits),
        _signed_scales((n, blocks), bits),
        zero_points=zeros[d.pick("zero_points", (None, "packed"))],
        bias=weight((n,)) if d.pick("with bias", (False,) if d.common else (False, True)) else None,
        K=k,
        N=n,
        bits=bits,
        block_size=block_size,
        accuracy_level=d.pick("accuracy_level", (None, 4, 0, 1)),
    )


@recipe(microsoft("MatMulBnb4"), "finite_only")
def matmul_bnb4(d: NodeChoices) -> Call:
    """Tokens times 4-bit floats, whose blocks run on from one row into the next."""
    block_size = d.pick("block_size", (64, 16, 32, 128))
    tokens, k, n = token_shape(d), 2 * layer_width(d, "k"), layer_width(d, "n")
    return Call(
        RandomOperand((*tokens, k)),
        packed_codes((n * k,), 4),
        weight_scales((math.ceil(n * k / block_size),), 0.25),
        K=k,
        N=n,
        block_size=block_size,
        quant_type=d.pick("quant_type", (1, 0)),
        transB=d.pick("transB", (None, 1)),
        training_mode=d.pick("training_mode", (None, 0)),
    )


@recipe(microsoft("GatherBlockQuantized"), "movement", main_input=2)
def gather_block_quantized(d: NodeChoices) -> Call:
    """A table whose rows are quantized in blocks, and indices of rows, which may be negative."""
    storage, bits = d.pick("storage", (("uint8", 4), ("int4", 4), ("uint8", 8), ("uint4", 4)))
    block_size = d.pick("block_size", (32, 16, 128))
    shape = token_shape(d, 2, 4)
    rows = 3 * d.small_size("rows", fixed=True)
    columns = _length_in_blocks(d, "columns", block_size)
    with_zeros = d.flip("zero_points")
    if with_zeros and d.pick("whole bytes", (True,)):  # WebGPU refuses other rows of zero points
        columns += columns % (2 * block_size)
    columns -= d.pick("missing columns", (0,))
    shape = (*shape[:-1], min(shape[-1], 1 + _MAX_GATHERED // columns))
    blocks = (rows, math.ceil(columns / block_size))

    def codes(shape: Shape) -> RandomOperand:
        if storage == "uint8":
            return packed_codes(shape, bits)
        return weight(shape, dtype=storage)  # ordinary integers cover all of four bits

    lowest = -rows if d.flip("negative") else 0
    return Call(
        codes((rows, columns)),
        random_indices(shape, lowest, rows),
        _signed_scales(blocks, bits),
        zero_points=codes(blocks) if with_zeros else None,
        bits=bits if bits != 4 or d.flip("bits given") else None,
        block_size=block_size if block_size != 128 or d.flip("block_size given") else None,
        gather_axis=d.pick("gather_axis", (0, None)),
        quantize_axis=d.pick("quantize_axis", (1, None, -1)),
        output_ranks={0: len(shape) + 1},
    )

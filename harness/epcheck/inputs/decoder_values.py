"""Computes a decoder's masks, positions and lengths, which all describe the same tokens.

In a batch, the last row's prompt is half as long as the others, and is padded on the right.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from epcheck.model.decoder import Decoder, InputRole, Tokens
from epcheck.model.random_values import Array, Sizes

_MASKED_SCORE = -10_000
_ROLES_THAT_SHOW_PADDING = {"mask", "bias", "lengths", "last_indices"}


def real_tokens(decoder: Decoder, tokens: Tokens, given: Mapping[str, Any]) -> Array:
    """For each row and each earlier or new token, True unless it is padding.

    A mask or lengths among the `given` values decide that, so that the other inputs follow them.
    """
    for name, role in decoder.roles.items():
        if name not in given:
            continue
        value = np.asarray(given[name])
        if role == "mask" and value.shape == (tokens.batch, tokens.total):
            return np.asarray(value != 0)
        if role in ("lengths", "last_indices", "total_length") and value.size in (1, tokens.batch):
            lengths = np.resize(value, tokens.batch) + (1 if role == "last_indices" else 0)
            if tokens.new <= lengths.max(initial=0) <= (decoder.max_tokens or 2**20):
                return np.asarray(np.arange(lengths.max(initial=0)) < lengths[:, None])
    real = np.ones((tokens.batch, tokens.total), bool)
    can_pad = not _ROLES_THAT_SHOW_PADDING.isdisjoint(decoder.roles.values())
    if can_pad and tokens.batch > 1 and (tokens.past == 0 or tokens.new == 1):
        prompt = tokens.past or tokens.new
        real[-1, (prompt + 1) // 2 : prompt] = False
    return real


def value_for(decoder: Decoder, role: InputRole, shape: Sizes, real: Array, new: int) -> Array:
    """The value of an input with this role, given the `real_tokens`, of which the last are new."""
    total = real.shape[1]
    past = total - new
    if role == "mask":
        return _mask(decoder, shape, real, new)
    if role == "bias":
        return np.where(_mask(decoder, shape, real, new), 0, _MASKED_SCORE)
    values = {
        "positions": np.maximum(real.cumsum(axis=1) - 1, 0)[:, past:],
        "past_lengths": real[:, :past].sum(axis=1),
        "new_lengths": real[:, past:].sum(axis=1),
        "lengths": real.sum(axis=1),
        "last_indices": real.sum(axis=1) - 1,
        "total_length": np.array(total),
        "use_cache": np.array(past > 0),
    }
    # An input with no batch axis gets the first row, which has no padding.
    return np.resize(values[role], shape)


def _mask(decoder: Decoder, shape: Sizes, real: Array, new: int) -> Array:
    """A mask of this shape. One with an axis for the new tokens is causal too."""
    total, width = real.shape[1], shape[-1]
    visible = np.arange(total) <= np.arange(total - new, total)[:, None]
    mask = real[:, None, :] & visible if len(shape) > 2 else real[:, None, :]
    # A cache with fixed slots fills from the left, and one that is shifted from the right.
    unused = max(width - total, 0)
    padding = (0, unused) if decoder.has_cache("fixed") else (unused, 0)
    mask = np.pad(mask[..., max(total - width, 0) :], ((0, 0), (0, 0), padding))
    if len(shape) == 2:
        return np.resize(mask, shape)
    mask = np.resize(mask[:, -shape[-2] :], (shape[0], *[1] * (len(shape) - 3), *shape[-2:]))
    return np.broadcast_to(mask, shape)

"""Describes a decoder: a model that takes back, as `past`, the `present` of its last run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

AxisRole = Literal["batch", "new", "past", "total", "capacity", "encoder"]
"""What an input's axis counts: rows, the run's new tokens, earlier tokens, both together, the slots
of a fixed-size cache, or the tokens of the encoder's output."""

InputRole = Literal[
    "mask",  # 1 for a token, 0 for padding
    "bias",  # a mask that is added to the scores: 0 for a token, very negative for padding
    "positions",  # each new token's position in its row
    "past_lengths",  # each row's number of earlier tokens
    "new_lengths",  # each row's number of new tokens
    "lengths",  # each row's number of earlier and new tokens
    "last_indices",  # that number minus one, as in GroupQueryAttention's `seqlens_k`
    "total_length",  # that number for the longest row
    "use_cache",  # true if there are earlier tokens
]
"""What an input says about the tokens so far."""

CacheKind = Literal["growing", "fixed", "state", "cross"]
"""A KV cache that grows, one with a fixed number of slots, a recurrent or convolution state, or
the keys and values of the encoder's output, which are computed once for a prompt."""


class Cache(NamedTuple):
    """An input that holds what earlier runs computed, and the output that gives its next value."""

    past: str
    present: str | None
    kind: CacheKind
    length_axis: int | None


@dataclass(frozen=True)
class Decoder:
    """A decoder's caches, and how its other inputs depend on the tokens so far."""

    caches: tuple[Cache, ...]
    axes: Mapping[str, tuple[AxisRole | int | None, ...]]
    """For each axis of each input: its role, or the size that the graph needs, if it has either."""
    roles: Mapping[str, InputRole]
    max_tokens: int | None = None
    """The most tokens that a row can have, if a table or a cache is known to limit them."""
    shares_buffers: bool = False
    """True if each KV cache's past and present may be bound to one buffer."""
    needs_past: bool = False
    """True if the model takes no prompt, but only one token after earlier ones."""

    def has_cache(self, *kinds: CacheKind) -> bool:
        return any(cache.kind in kinds for cache in self.caches)

    def has_axis(self, role: AxisRole) -> bool:
        return any(role in roles for roles in self.axes.values())


class Tokens(NamedTuple):
    """The size of one run of a decoder."""

    batch: int
    past: int
    new: int

    @property
    def total(self) -> int:
        return self.past + self.new

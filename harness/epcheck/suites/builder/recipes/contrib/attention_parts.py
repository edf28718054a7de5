"""Choices and operands that the recipes of the attention operators share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.values import Array, Constraint, RandomOperand

T = TypeVar("T")


def feature(d: NodeChoices, name: str, *values: Any) -> Any:
    """Chooses one of the values for an optional part of the operator, or None to leave it out.

    Under `common`, and if there are no values, only a corner's override turns the part on.
    """
    if name in d.overrides or (values and not d.common):
        return d.pick(name, (*values, *[None] * (len(values) + 1)))
    return None


def fixed_pick(d: NodeChoices, name: str, options: Sequence[T]) -> T:
    """Chooses an option that stays the same in all runs of a session, such as a head's size."""
    return (replace(d, shifts={}) if d.varying else d).pick(name, options)


def token_count(d: NodeChoices, name: str = "tokens") -> int:
    """Chooses a number of tokens. It may span several tiles, but is never empty or long."""
    return d.size(name, empty=False, long=d.shape_kind.name == "tiled")


def past_length(d: NodeChoices) -> int:
    """Chooses how many tokens a cache holds. This is the size that may be long."""
    return d.size("past", empty=False)


def choose_phase(d: NodeChoices, *phases: str) -> str:
    """Chooses among phases such as `prompt`, `step` (one token after a past) and `chunk` (several).

    Only a step can afford a long cache.
    """
    return d.pick("phase", ("step",) if d.shape_kind.name == "long" else phases)


def ragged_lengths(d: NodeChoices, batch: int, longest: int, name: str = "lengths") -> Array:
    """Chooses a length of at least 1 for each row of a batch. One row has the `longest`."""
    rng = d.random(name)
    lengths = rng.randint(1, max(longest, 2), batch)
    lengths[rng.randint(batch)] = longest
    return lengths


def cumulative(lengths: Array) -> Array:
    """Where each packed sequence starts, and where the last one ends."""
    return np.cumsum([0, *lengths])


def ordinary(*shape: int, constrain: Constraint | None = None) -> RandomOperand:
    """An operand that never gets extreme values."""
    return RandomOperand(shape, constrain, ordinary=True)


def queries(d: NodeChoices, *shape: int, squared: bool = False) -> RandomOperand:
    """An operand whose extreme values give scores that overflow `exp`, but are still accurate.

    `squared` is for an operand that holds the keys too, so that scores grow with its square.
    """
    limit = 128.0 if d.dtype == "float32" else 16.0
    if squared:
        limit = float(np.sqrt(limit))

    def scale_down(x: Array) -> Array:
        return x * (limit / max(float(np.abs(x).max()), limit))

    return RandomOperand(shape, scale_down)


def attention_bias(
    d: NodeChoices, batch: int, heads: int, rows: int, keys: int
) -> RandomOperand | None:
    """Chooses a bias for the scores, which may broadcast over the batch and the heads, or none."""
    layout = feature(d, "attention_bias", "full", "heads", "batch", "shared")
    if layout is None:
        return None
    leading = {"full": (batch, heads), "heads": (1, heads), "batch": (batch, 1), "shared": (1, 1)}
    return ordinary(*leading[layout], rows, keys)


def rotary_caches(positions: int, pairs: int) -> dict[str, Any]:
    """The arguments `cos_cache` and `sin_cache`, with rows for at least so many positions.

    Their base is small, so that even the last pair turns visibly within a few positions.
    """
    rows = 64 * (positions // 64 + 1)
    angles = np.outer(np.arange(rows), 50.0 ** (-np.arange(pairs) / pairs))
    return {"cos_cache": np.cos(angles), "sin_cache": np.sin(angles)}

"""Delta debugging."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimal(items: Sequence[T], holds: Callable[[list[T]], bool]) -> list[T]:
    """A part of `items` for which `holds` is still true, and from which no one item can go.

    Later items go first. The last list for which `holds` was true is the one returned.
    """
    kept, size = list(items), len(items)
    while kept:
        size, before = (min(size, len(kept)) + 1) // 2, len(kept)
        for end in range(len(kept), 0, -size):
            rest = kept[: max(0, end - size)] + kept[end:]
            if holds(rest):
                kept = rest
        if size == 1 and len(kept) == before:
            break
    return kept

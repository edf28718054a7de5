"""Delta debugging: finds a small part of a list that still causes a failure."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimize(items: Sequence[T], still_fails: Callable[[list[T]], bool]) -> list[T]:
    """Removes ever smaller chunks of `items` while `still_fails`, until no single item can go.

    Later items go first. The result is the last list for which `still_fails` was true.
    """
    kept = list(items)
    size = len(items)
    while kept:
        before = len(kept)
        size = (min(size, before) + 1) // 2
        for end in range(before, 0, -size):
            rest = kept[: max(0, end - size)] + kept[end:]
            if still_fails(rest):
                kept = rest
        if size == 1 and len(kept) == before:
            break
    return kept

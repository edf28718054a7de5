"""When compiling providers build, as functions of the sizes that their engines see."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

Sizes = Sequence[int]
Engine = Mapping[str, Sequence[int]]
"""For each tensor that it takes, the positions that may vary."""


def by_ranges(
    engines: Sequence[Engine], seen: Mapping[str, Sequence[Sizes]], steps: int
) -> list[int]:
    """TensorRT's builds in each run, with implicit profiles.

    An engine keeps the least and the most that it has seen of each size, and builds once in a run
    that goes beyond any of them.
    """
    builds = [0] * steps
    for engine in engines:
        low: list[int] = []
        high: list[int] = []
        for step in range(steps):
            sizes = [seen[name][step][axis] for name, axes in engine.items() for axis in axes]
            wider = list(map(min, sizes, low or sizes)), list(map(max, sizes, high or sizes))
            builds[step] += wider != (low, high)
            low, high = wider
    return builds


def by_changes(shapes: Sequence[object]) -> list[int]:
    """MIGraphX's builds in each run: it keeps one program, for the last shapes."""
    return [int(now != before) for before, now in pairwise([None, *shapes])]

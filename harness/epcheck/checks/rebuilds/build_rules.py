"""The rules by which TensorRT and MIGraphX decide to build, given the sizes of each run."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

DynamicAxes = Mapping[str, Sequence[int]]
"""For each input of one engine, the axes whose size may vary."""


def by_ranges(
    engines: Sequence[DynamicAxes], shapes: Mapping[str, Sequence[Sequence[int]]], steps: int
) -> list[int]:
    """TensorRT's builds in each run, with implicit profiles. `shapes` is by tensor, then by run.

    An engine keeps the least and the most that it has seen of each size, and builds once in a run
    that goes beyond any of them.
    """
    builds = [0] * steps
    for engine in engines:
        low: list[int] = []
        high: list[int] = []
        for step in range(steps):
            sizes = [shapes[name][step][axis] for name, axes in engine.items() for axis in axes]
            widened = list(map(min, sizes, low or sizes)), list(map(max, sizes, high or sizes))
            if widened != (low, high):
                builds[step] += 1
            low, high = widened
    return builds


def migraphx_builds(shapes: Sequence[object]) -> list[int]:
    """MIGraphX's builds in each run. It keeps one program, which is for the last shapes."""
    return [int(now != before) for before, now in pairwise([None, *shapes])]

"""Finds change points, where a series of times moved to another level and stayed there."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from epcheck.records.changes import LEAST_NIGHTS

LEAST_STEP = math.log(1.05)
_LEAST_NOISE = 0.005
_PENALTY = 2.0
"""In units of the noise times the logarithm of the number of nights."""
_WINDOWS = (3, 6, 12, 24)
_MAX_CANDIDATES = 24
_DEVIATION_PER_MEDIAN_DIFFERENCE = 1.05
"""For normal noise, the standard deviation over the median difference between neighbours."""
_LEAST_SCORE = 3.5
"""A candidate's shift must be this many standard errors."""
_Logs = NDArray[np.float64]


def find(seconds: Sequence[float]) -> list[int]:
    """The index of the first value of each new level."""
    if len(seconds) < 2 * LEAST_NIGHTS:
        return []
    logs = np.log(np.asarray(seconds, float))
    noise = max(noise_of(logs), _LEAST_NOISE)
    if not (candidates := _candidates(logs, noise)):
        return []
    edges = _segment(logs, [0, *candidates, len(logs)], _PENALTY * noise * math.log(len(logs)))
    while (weak := _first_weak(logs, edges)) is not None:
        del edges[weak]
    return edges[1:-1]


def noise_of(logs: _Logs | Sequence[float]) -> float:
    """A standard deviation from the median difference of neighbours, so without steps or spikes."""
    return float(np.median(np.abs(np.diff(logs)))) * _DEVIATION_PER_MEDIAN_DIFFERENCE


def _candidates(logs: _Logs, noise: float) -> list[int]:
    """The nights at which the means of the windows on either side differ by more than noise.

    Trying every night would take seconds for a year of one series. Most series have no candidate.
    """
    padded = np.pad(logs, 1, mode="reflect")
    sums = np.cumsum([0, *np.sort(sliding_window_view(padded, 3))[:, 1]])  # without the spikes
    nights = np.arange(LEAST_NIGHTS, len(logs) - LEAST_NIGHTS + 1)
    scores = np.zeros(len(nights))
    for width in _WINDOWS:
        left, right = np.minimum(width, nights), np.minimum(width, len(logs) - nights)
        shift = np.abs(
            (sums[nights + right] - sums[nights]) / right
            - (sums[nights] - sums[nights - left]) / left
        )
        score = shift / (noise * np.sqrt(1 / left + 1 / right))
        scores = np.maximum(scores, np.where(shift > 0.8 * LEAST_STEP, score, 0))
    around = sliding_window_view(np.pad(scores, 2), 5).max(axis=1)
    peaks = [i for i in np.argsort(-scores) if scores[i] > _LEAST_SCORE and scores[i] == around[i]]
    near = (int(nights[i]) + off for i in peaks[: _MAX_CANDIDATES // 3] for off in (-1, 0, 1))
    return sorted({night for night in near if nights[0] <= night <= nights[-1]})


def _segment(logs: _Logs, edges: list[int], penalty: float) -> list[int]:
    """The best subset of the edges under ruptures' L1 cost, which a spike doesn't sway."""
    import ruptures

    class BetweenEdges(ruptures.costs.CostL1):  # type: ignore[misc]
        """The L1 cost, with positions counted in edges instead of nights."""

        def fit(self, _: object) -> Any:
            self.min_size = 1
            return super().fit(logs)

        def error(self, start: int, end: int) -> float:
            return float(super().error(edges[start], edges[end]))

    search = ruptures.Pelt(custom_cost=BetweenEdges().fit(None), min_size=1, jump=1)
    return [0, *(edges[end] for end in search.fit_predict(np.zeros(len(edges) - 1), penalty))]


def _first_weak(logs: _Logs, edges: list[int]) -> int | None:
    """The index of the first edge whose step is too small, or whose levels last too few nights."""
    levels = [logs[start:end] for start, end in itertools.pairwise(edges)]
    for index, (before, after) in enumerate(itertools.pairwise(levels), 1):
        step = np.median(after) - np.median(before)
        held = (np.sum(abs(level - np.median(level)) < abs(step) / 2) for level in (before, after))
        if abs(step) < LEAST_STEP or min(held) < LEAST_NIGHTS:
            return index
    return None

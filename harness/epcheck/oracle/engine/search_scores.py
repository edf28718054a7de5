"""Scores the candidates of a search operator in every evaluation, and ranks them.

An array of scores has the evaluations on its first axis, so `scores[0]` is exact.
"""

import math
from collections.abc import Mapping

import numpy as np

from epcheck.oracle.engine.evaluations import Evaluations, Reliability, Value
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff

_MARGIN = 8
"""A provider's score may be off by this many times the most that any evaluation's is."""


class TokenScorer:
    """Turns logits into scores. `reliability` gathers every doubt about the search's result."""

    def __init__(self, op: Operator, inputs: Mapping[str, Value], evaluations: Evaluations) -> None:
        self._op, self._evaluations = op, evaluations
        self._settings = {name: value.exact for name, value in inputs.items()}
        self.reliability = Reliability(from_data=True)

    def setting(self, name: str, default: float = 1) -> float:
        """The value of one of the node's scalar inputs."""
        return float(self._settings[name].item()) if name in self._settings else default

    def last_logits(self, logits: Value) -> Array:
        """The logits of each row's last token, which are NaN in an evaluation that has none."""
        self.reliability |= logits.reliability
        shape = logits.exact.shape
        missing = np.full(shape[::2], np.nan)
        return np.stack([x[:, -1] if np.shape(x) == shape else missing for x in logits.variants])

    def log_softmax(self, logits: Array) -> Array:
        shifted = logits - logits.max(2, keepdims=True)
        result = shifted - np.log(np.exp(shifted).sum(2, keepdims=True))
        return self.rounded(result, 6 + math.sqrt(logits.shape[2]) / 2 + magnitude(logits[0]))

    def rounded(self, scores: Array, absolute: Array | float = 0.0) -> Array:
        """Adds to the replicas a few relative roundoffs, and `absolute` ones."""
        evaluations, scores = self._evaluations, scores.copy()
        error = roundoff(evaluations.working_type(FLOAT32)) * (2 * magnitude(scores[0]) + absolute)
        for replica in evaluations.replicas:
            scores[replica] += error * evaluations.noise(error.shape)
        return scores

    def processed(self, scores: Array, sequences: Array, is_first: bool) -> Array:
        """Applies the penalty for repetition, the bans and the temperature."""
        seen, banned = np.zeros((2, *scores.shape[1:]), bool)
        np.put_along_axis(seen, sequences, True, 1)
        penalty = self.setting("repetition_penalty")
        scores = np.where(seen, np.where(scores < 0, scores * penalty, scores / penalty), scores)
        size, length = self._op.attributes.get("no_repeat_ngram_size", 0), sequences.shape[1]
        if 0 < size <= length:
            ngrams = np.lib.stride_tricks.sliding_window_view(sequences, size, 1)
            ending = sequences[:, None, length - size + 1 :]
            rows, starts = np.nonzero((ngrams[:, :, :-1] == ending).all(2))
            banned[rows, ngrams[rows, starts, -1]] = True
        if "vocab_mask" in self._settings:
            banned |= self._settings["vocab_mask"] == 0
        if is_first and (mask := self._settings.get("prefix_vocab_mask")) is not None:
            banned |= np.repeat(mask == 0, len(sequences) // len(mask), 0)
        if length < self.setting("min_length", 0):
            banned |= np.arange(scores.shape[2]) == self._op.attributes["eos_token_id"]
        return self.rounded(np.where(banned, -np.inf, scores / self.setting("temperature")))

    def best(self, scores: Array, count: int) -> Array:
        """The indices of the best candidates, in order. `scores` is (evaluations, candidates).

        If rounding could change them, a mismatch of the result proves nothing.
        """
        exact = scores[0]
        order = np.argsort(-exact, kind="stable")
        deviations = np.where(scores == exact, 0, np.abs(scores - exact))
        spread = _MARGIN * deviations.max(0)
        highest_after = np.maximum.accumulate((exact + spread)[order][::-1])[::-1][1:]
        lowest = (exact - spread)[order][:-1]
        if not np.all(lowest[:count] > highest_after[:count]):  # also if a score is NaN
            self.doubt("rounding may decide between its candidates")
        return order[:count]

    def doubt(self, reason: str) -> None:
        """Notes that a correct provider may give another result."""
        self.reliability |= Reliability(unstable_because=f"in {self._op}, {reason}")

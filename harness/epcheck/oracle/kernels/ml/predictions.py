"""What the classifiers and regressors share: scores, their `post_transform`, and labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from epcheck.oracle.float_types import FLOAT32, Array, magnitude, roundoff
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values
from epcheck.oracle.kernels.ml.attributes import class_labels

_FLOAT32_ROUNDOFF = roundoff(FLOAT32)
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_NEARLY_ZERO = 1e-7
"""SOFTMAX_ZERO leaves out the scores that are no larger than this."""
_PROBIT_ERROR = 1e-3
"""The usual relative error of the closed formula that implementations use for PROBIT."""
_TIE_MARGIN = 4
"""Scores count as tied if they are within this many of their errors."""
TIE_SHIFTS = (0, _TIE_MARGIN, -_TIE_MARGIN)
"""The multiples of its error to add to a score: for the winner, and then for its rivals."""


@dataclass(frozen=True)
class Prediction:
    """The scores of each row before `post_transform`, and the absolute error of each."""

    scores: Array
    errors: Array
    winners: Sequence[Array] = ()
    """For a classifier: each row's class, and then the classes that may win a near tie."""


Predict = Callable[[Node, Array, float], Prediction]
"""Takes the node, a matrix with a row for each example, and the roundoff."""


def by_top_score(scores: Array, errors: Array) -> Prediction:
    """The prediction of a classifier that picks the class with the highest score."""
    winner = scores.argmax(1)
    is_winner = np.arange(scores.shape[1]) == winner[:, None]
    rival = (scores + _TIE_MARGIN * np.where(is_winner, -errors, errors)).argmax(1)
    return Prediction(scores, errors, (winner, rival))


def by_threshold(score: Array, error: Array, threshold: float, first: Array) -> Prediction:
    """The prediction of a binary classifier that has one `score`, which is the second class's.

    The second class wins above the threshold. `first` is the score to report for the first class.
    """
    winners = [(score + shift * error > threshold).astype(int) for shift in TIE_SHIFTS]
    errors = np.stack([error + _FLOAT32_ROUNDOFF * np.abs(first), error], 1)
    return Prediction(np.stack([first, score], 1), errors, winners)


def post_transform(node: Node) -> str:
    """The name of the node's transform, which TreeEnsemble gives as a number."""
    transform = node.attributes.get("post_transform", "NONE")
    return _TRANSFORMS[transform] if isinstance(transform, int) else str(transform)


def _transformed(node: Node, prediction: Prediction, unit: float) -> tuple[Array, Array]:
    """The scores after the node's `post_transform`, and their errors."""
    transform, scores, errors = post_transform(node), prediction.scores, prediction.errors
    if transform == "NONE":
        return scores, errors
    unit = max(unit, _FLOAT32_ROUNDOFF)  # even float64 scores are transformed in float32
    if transform == "LOGISTIC":
        y = special.expit(scores)
        return y, y * (1 - y) * errors + unit * (2 + 4 * y)
    if transform == "PROBIT":
        y = scipy.special.ndtri(scores)
        slope = math.sqrt(2 * math.pi) * np.exp(y * y / 2)
        cancellation = 16 * unit / np.maximum(np.abs(y), math.sqrt(16 * unit))
        return y, slope * (errors + unit) + _PROBIT_ERROR * np.abs(y) + cancellation
    left_out = np.zeros(scores.shape, bool)
    if transform == "SOFTMAX_ZERO":
        left_out = np.abs(scores) <= _NEARLY_ZERO
    elif transform != "SOFTMAX":
        raise ValueError(f"{transform} is no post_transform")
    y = special.softmax(np.where(left_out, -np.inf, scores), 1)
    relative = errors + (y * errors).sum(1, keepdims=True)
    relative = relative + unit * (6 + math.sqrt(y.shape[1]) / 2 + 2 * magnitude(np.log(y)))
    return y, np.where(left_out, np.abs(scores), relative * y)


def _as_rows(x: Array) -> Array:
    """The input as a matrix of floats. A vector is one example."""
    if x.ndim not in (1, 2):
        raise ValueError("the input must be a vector or a matrix")
    return np.atleast_2d(x if x.dtype.kind == "f" else x.astype(FLOAT32).astype(np.float64))


def _scores(predict: Predict, node: Node, x: Array, unit: float) -> tuple[Array, Array]:
    return _transformed(node, predict(node, _as_rows(x), unit), unit)


def regressor(predict: Predict, attributes: str, keeps_type: bool = False) -> Kernel:
    """The kernel of a regressor. Its output is float32, unless it `keeps_type`."""

    def errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
        return (_scores(predict, node, inputs[0], roundoffs.factors)[1],)

    return Kernel(
        lambda node, x: (_scores(predict, node, x, _FLOAT32_ROUNDOFF)[0],),
        f"post_transform {attributes}",
        "piecewise",
        errors,
        output_types=lambda node, types: types if keeps_type else (FLOAT32,),
    )


def classifier(predict: Predict, attributes: str) -> Kernel:
    """The kernel of a classifier, whose outputs are the labels and the scores."""

    def compute(node: Node, x: Array) -> Values:
        prediction = predict(node, _as_rows(x), _FLOAT32_ROUNDOFF)
        scores = _transformed(node, prediction, _FLOAT32_ROUNDOFF)[0]
        return class_labels(node)[prediction.winners[0]], scores

    def errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
        return None, _scores(predict, node, inputs[0], roundoffs.factors)[1]

    def near_ties(node: Node, inputs: Values, outputs: Values) -> Unspecified:
        rivals = predict(node, _as_rows(inputs[0]), _FLOAT32_ROUNDOFF).winners[1:]
        options = [(class_labels(node)[rival], *outputs[1:]) for rival in rivals]
        return Unspecified("the label at a near tie of scores", options=options)

    return Kernel(
        compute,
        f"post_transform classlabels_strings {attributes}",
        "piecewise",
        errors,
        near_ties,
        lambda node, types: (class_labels(node).dtype, FLOAT32),
    )

"""Kernels for linear models and support vector machines.

The spec says little about the latter. They follow LIBSVM, whose models the converters write.
"""

import itertools
import math

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Node, Roundoffs
from epcheck.oracle.kernels.ml import predictions
from epcheck.oracle.kernels.ml.attributes import class_labels, floats, listed
from epcheck.oracle.kernels.ml.predictions import TIE_SHIFTS, Prediction
from epcheck.oracle.kernels.products import product_error

_MIN_PROBABILITY = 1e-7
_MAX_SWEEPS = 100
_STOPPING_RESIDUAL = 0.005
"""LIBSVM stops coupling probabilities at this residual, divided by the number of classes."""


def _affine(x: Array, weights: Array, offsets: Array | float, unit: float) -> tuple[Array, Array]:
    """Returns `x @ weights.T + offsets`, and its error."""
    y = x @ weights.T + offsets
    error = product_error(x, weights.T, Roundoffs(unit, unit, unit))
    # The sum may start from the offset, so that every addition rounds at its size.
    return y, error + unit * (1 + math.sqrt(x.shape[1]) / 2) * np.abs(offsets)


def _linear_scores(node: Node, x: Array, unit: float) -> tuple[Array, Array]:
    weights = floats(node, "coefficients").reshape(-1, x.shape[1])
    intercepts = floats(node, "intercepts")
    return _affine(x, weights, intercepts.reshape(len(weights)) if intercepts.size else 0.0, unit)


def _linear_regressor(node: Node, x: Array, unit: float) -> Prediction:
    scores, errors = _linear_scores(node, x, unit)
    if scores.shape[1] != node.attributes.get("targets", 1):
        raise ValueError("the coefficients don't fit the input and the targets")
    return Prediction(scores, errors)


def _linear_classifier(node: Node, x: Array, unit: float) -> Prediction:
    (scores, errors), classes = _linear_scores(node, x, unit), len(class_labels(node))
    if scores.shape[1] == classes > 1:
        return predictions.by_top_score(scores, errors)
    if (scores.shape[1], classes) != (1, 2):
        raise NotImplementedError("the coefficients don't fit the input and the classes")
    score = scores[:, 0]
    first = 1 - score if predictions.post_transform(node) == "NONE" else -score
    return predictions.by_threshold(score, errors[:, 0], 0, first)


def _similarities(node: Node, x: Array, unit: float) -> tuple[Array, Array]:
    """The kernel function of each row and each support vector, and its error."""
    vectors = floats(node, "support_vectors").reshape(-1, x.shape[1])
    gamma, offset, degree = node.attributes.get("kernel_params") or (0, 0, 0)
    kind = node.attributes.get("kernel_type", "LINEAR")
    if kind == "LINEAR":
        return _affine(x, vectors, 0.0, unit)
    if kind == "RBF":
        lengths = np.square(x).sum(1, keepdims=True) + np.square(vectors).sum(1)
        distances = np.maximum(lengths - 2 * x @ vectors.T, 0)
        y = np.exp(-gamma * distances)
        # The second term is for inputs that are first rounded to float32.
        units = (3 + math.sqrt(x.shape[1]) / 2) * distances + np.sqrt(distances * lengths)
        return y, unit * (4 + abs(gamma) * units) * y
    inner, error = _affine(x, gamma * vectors, offset, unit)
    if kind == "SIGMOID":
        y = np.tanh(inner)
        return y, (1 - y * y) * error + 4 * unit * (1 + np.abs(y))
    if kind == "POLY":
        y = inner**degree
        return y, (np.abs(inner) + error) ** degree - np.abs(y) + 4 * unit * np.abs(y)
    raise ValueError(f"{kind} is no kernel type")


def _decisions(node: Node, x: Array, weights: Array, unit: float) -> tuple[Array, Array]:
    """Sums the similarities with each row of `weights`, and adds `rho`. Also returns the errors."""
    similarities, errors = _similarities(node, x, unit)
    y, error = _affine(similarities, weights, floats(node, "rho")[: len(weights)], unit)
    # The weights are sorted by class, and so by sign: the running sum dwarfs the result.
    running = np.abs(similarities) @ np.abs(weights.T) / 2
    error = error + unit * math.sqrt(weights.shape[1]) / 2 * running
    return y, error + np.sqrt(np.square(errors) @ np.square(weights.T))


def _svm_regressor(node: Node, x: Array, unit: float) -> Prediction:
    weights = floats(node, "coefficients")[None]
    if node.attributes.get("n_supports"):
        y, error = _decisions(node, x, weights, unit)
    else:
        y, error = _affine(x, weights, floats(node, "rho")[0], unit)
    if not node.attributes.get("one_class"):
        return Prediction(y, error)
    signs, above, below = (np.where(y + shift * error > 0, 1.0, -1.0) for shift in TIE_SHIFTS)
    return Prediction(signs, above - below)


def _svm_classifier(node: Node, x: Array, unit: float) -> Prediction:
    classes, counts = len(class_labels(node)), listed(node, "vectors_per_class")
    if not counts.any():
        weights = floats(node, "coefficients").reshape(classes, -1)
        return predictions.by_top_score(*_affine(x, weights, floats(node, "rho")[0], unit))

    # Each pair of classes has a decision, from the support vectors of those two.
    pairs = np.array(list(itertools.combinations(range(classes), 2)))
    coefficients = floats(node, "coefficients").reshape(classes - 1, -1)
    owners = np.repeat(np.arange(classes), counts)
    first, second = pairs[:, :1], pairs[:, 1:]
    weights = coefficients[second[:, 0] - 1] * (owners == first)
    weights = weights + coefficients[first[:, 0]] * (owners == second)
    decisions, errors = _decisions(node, x, weights, unit)

    winners = []
    for shift in TIE_SHIFTS:
        wins = decisions + shift * errors > 0
        votes = 1.0 * wins @ (first == range(classes)) + 1.0 * ~wins @ (second == range(classes))
        winners.append(votes.argmax(1))
    if node.attributes.get("prob_a"):
        return Prediction(*_probabilities(node, decisions, errors, unit), winners)
    if classes == 2:
        return Prediction(np.hstack([-decisions, decisions]), np.hstack([errors, errors]), winners)
    return Prediction(decisions, errors, winners)


def _probabilities(node: Node, decisions: Array, errors: Array, unit: float) -> tuple[Array, Array]:
    """Each class's probability, from the decisions between pairs, and its error."""
    classes, slopes = len(class_labels(node)), floats(node, "prob_a")
    wins = special.expit(-(decisions * slopes + floats(node, "prob_b")))
    wins = np.clip(wins, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    pairwise = np.zeros((len(wins), classes, classes))
    first, second = np.triu_indices(classes, 1)
    pairwise[:, first, second], pairwise[:, second, first] = wins, 1 - wins
    # Rounding may make the iteration stop one sweep earlier or later.
    limit = _STOPPING_RESIDUAL / classes
    y, earlier, later = (_couple(pairwise, limit * factor) for factor in (1, 1.02, 0.98))
    inherited = (wins * (1 - wins) * np.abs(slopes) * errors).max(1, keepdims=True)
    return y, np.abs(later - earlier) + inherited + 8 * unit


def _couple(pairwise: Array, limit: float) -> Array:
    """The second method of Wu, Lin and Weng (2004), which minimizes `p @ q @ p` over the simplex.

    `pairwise[row, i, j]` is the probability that class i beats class j.
    """
    classes = pairwise.shape[1]
    q = -pairwise * pairwise.transpose(0, 2, 1)
    q[:, range(classes), range(classes)] = np.square(pairwise).sum(1)
    p = np.full(pairwise.shape[:2], 1 / classes)

    def residuals() -> Array:
        gradient = np.einsum("rij,rj->ri", q, p)
        return np.asarray(gradient - (p * gradient).sum(1, keepdims=True))

    for _ in range(_MAX_SWEEPS):
        unfinished = np.abs(residuals()).max(1) >= limit
        if not unfinished.any():
            break
        for index in range(classes):
            p[:, index] -= unfinished * residuals()[:, index] / q[:, index, index]
            p /= p.sum(1, keepdims=True)
    return p


_SVM = "coefficients kernel_params kernel_type rho support_vectors"

KERNELS = {
    "ai.onnx.ml.LinearRegressor": predictions.regressor(
        _linear_regressor, "coefficients intercepts targets"
    ),
    # `multi_class` says how the model was trained, and changes nothing here.
    "ai.onnx.ml.LinearClassifier": predictions.classifier(
        _linear_classifier, "coefficients intercepts multi_class classlabels_ints"
    ),
    "ai.onnx.ml.SVMRegressor": predictions.regressor(
        _svm_regressor, f"{_SVM} n_supports one_class"
    ),
    "ai.onnx.ml.SVMClassifier": predictions.classifier(
        _svm_classifier, f"{_SVM} vectors_per_class prob_a prob_b classlabels_ints"
    ),
}

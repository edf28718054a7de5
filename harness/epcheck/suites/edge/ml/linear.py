"""The edge suite's cases for the linear models and support vector machines of `ai.onnx.ml`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.suites.builder.values import Array, Random
from epcheck.suites.edge.ml import graph
from epcheck.suites.edge.ml.forests import TRANSFORMS
from epcheck.suites.edge.ml.graph import MlCase, MlNode, tensor_type

_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
_OTHER_TYPES = ("float64", "int64", "int32")


@dataclass(frozen=True)
class RandomLinearModel:
    """The settings of a model. Its public methods each generate a node of one operator."""

    scores: int = 3
    """The number of targets or classes."""
    features: int = 5
    transform: str | None = None
    intercepts: bool = True
    label_type: str = "int64"
    kernel: str | None = None
    vectors: int = 4
    """The most support vectors that a class has. A regressor with none is a plain linear model."""
    probabilities: bool = False
    one_class: int | None = None
    rows: Sequence[int] = graph.ROWS

    def regressor(self, rng: Random, dtype: str) -> MlNode:
        """Generates a LinearRegressor."""
        targets = self.scores if self.scores > 1 else None
        return self._regression(rng, dtype, self._linear(rng) | {"targets": targets})

    def classifier(self, rng: Random, dtype: str) -> MlNode:
        """Generates a LinearClassifier."""
        multinomial = 1 if self.transform == "SOFTMAX" else None
        return self._classification(rng, dtype, self._linear(rng) | {"multi_class": multinomial})

    def svm_regressor(self, rng: Random, dtype: str) -> MlNode:
        """Generates an SVMRegressor."""
        attributes = self._support_vectors(rng, self.vectors) | {
            "n_supports": self.vectors,
            "coefficients": rng.standard_normal(self.vectors or self.features),
            "rho": rng.uniform(-0.1, 0.1, 1),
            "one_class": self.one_class,
        }
        return self._regression(rng, dtype, attributes)

    def svm_classifier(self, rng: Random, dtype: str) -> MlNode:
        """Generates an SVMClassifier, which decides between each pair of classes."""
        counts = rng.randint(1, self.vectors + 1, self.scores)
        pairs = self.scores * (self.scores - 1) // 2
        attributes = self._support_vectors(rng, counts.sum()) | {
            "vectors_per_class": counts,
            "coefficients": rng.standard_normal((self.scores - 1) * counts.sum()),
            "rho": rng.uniform(-0.3, 0.3, pairs),
        }
        if self.probabilities:
            attributes |= {"prob_a": rng.uniform(-2, -1, pairs), "prob_b": rng.rand(pairs) - 0.5}
        return self._classification(rng, dtype, attributes)

    def _linear(self, rng: Random) -> dict[str, Array | None]:
        weights = rng.standard_normal((self.scores, self.features))
        intercepts = rng.standard_normal(self.scores)
        if self.transform == "PROBIT":  # its scores must be probabilities
            weights, intercepts = weights / 50, rng.uniform(0.35, 0.65, self.scores)
        if self.transform == "SOFTMAX_ZERO":
            weights[1] = intercepts[1] = 0
        return {
            "coefficients": weights.ravel(),
            "intercepts": intercepts if self.intercepts else None,
        }

    def _support_vectors(self, rng: Random, count: int) -> dict[str, Any]:
        gamma = rng.uniform(0.5, 1.5) / self.features
        return {
            "kernel_type": self.kernel,
            "kernel_params": np.array([gamma, rng.uniform(-1, 1), rng.randint(2, 5)]),
            "support_vectors": rng.standard_normal(count * self.features) if count else None,
        }

    def _regression(self, rng: Random, dtype: str, attributes: dict[str, Any]) -> MlNode:
        x = graph.examples(rng, dtype, self.features, self.rows)
        attributes["post_transform"] = self.transform
        return MlNode([x], [tensor_type("float32")], attributes)

    def _classification(self, rng: Random, dtype: str, attributes: dict[str, Any]) -> MlNode:
        x = graph.examples(rng, dtype, self.features, self.rows)
        attributes["post_transform"] = self.transform
        attributes |= graph.class_labels(self.label_type, self.scores, "classlabels_ints")
        return MlNode([x], graph.classifier_outputs(self.label_type), attributes)


def cases() -> Iterator[MlCase]:
    """Yields the cases of the four operators."""
    model = RandomLinearModel
    linear = {name: model(transform=name) for name in TRANSFORMS}
    linear |= {"no_intercepts": model(intercepts=False), "wide": model(scores=7, features=131)}
    one_target = {
        f"{name}+one_target": model(1, transform=name) for name in ("NONE", "LOGISTIC", "PROBIT")
    }
    labelled = {
        "strings": model(label_type="string"),
        "binary": model(2),
        "binary+LOGISTIC": model(2, transform="LOGISTIC", label_type="string"),
    }
    kernels = {name: model(kernel=name) for name in _KERNELS}
    kernels["wide"] = model(kernel="RBF", features=67, vectors=33)
    svm_regressors = {
        "no_vectors": model(vectors=0),
        "one_class": model(kernel="RBF", vectors=9, one_class=1),
        "LOGISTIC": model(kernel="POLY", transform="LOGISTIC"),
    }
    svm_classifiers = {
        **{name: model(kernel="RBF", transform=name) for name in ("SOFTMAX", "LOGISTIC")},
        "probabilities": model(5, kernel="RBF", probabilities=True),
        "binary+probabilities": model(2, kernel="SIGMOID", probabilities=True),
    }
    for op_type, method, models in (
        ("LinearRegressor", "regressor", linear | one_target),
        ("LinearClassifier", "classifier", linear | labelled),
        ("SVMRegressor", "svm_regressor", kernels | svm_regressors),
        ("SVMClassifier", "svm_classifier", kernels | labelled | svm_classifiers),
    ):
        for label, each in models.items():
            yield MlCase(op_type, label, getattr(each, method))
        for dtype in _OTHER_TYPES:
            yield MlCase(op_type, "plain", getattr(model(kernel="RBF"), method), dtype)

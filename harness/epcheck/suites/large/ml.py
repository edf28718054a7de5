"""The large suite's cases for `ai.onnx.ml`: hundreds of trees or vectors, and thousands of rows."""

from collections.abc import Iterator
from dataclasses import replace

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.edge.ml import case_spec
from epcheck.suites.edge.ml.forests import RandomForest
from epcheck.suites.edge.ml.graph import MlCase
from epcheck.suites.edge.ml.linear import RandomLinearModel

_ROWS = (2051, 1)


def case_specs() -> Iterator[CaseSpec]:
    """Yields a boosted model, two random forests and a support vector machine."""
    boosted = RandomForest(("LT",), trees=301, depth=6, features=300, targets=1, missing=True)
    voting = RandomForest(("LEQ",), trees=130, depth=6, features=67, targets=7, probabilities=True)
    deep = RandomForest(("LEQ",), trees=100, depth=11, features=1030, aggregate="AVERAGE")
    machine = RandomLinearModel(
        scores=4, features=130, kernel="RBF", vectors=260, probabilities=True
    )
    for case in (
        MlCase("TreeEnsembleRegressor", "boosted", replace(boosted, rows=_ROWS).regressor),
        MlCase("TreeEnsembleClassifier", "voting", replace(voting, rows=_ROWS).classifier),
        MlCase("TreeEnsemble", "deep", replace(deep, rows=_ROWS).ensemble, version=5),
        MlCase("SVMClassifier", "probabilities", replace(machine, rows=_ROWS).svm_classifier),
    ):
        yield case_spec("ml", case, seed=0)

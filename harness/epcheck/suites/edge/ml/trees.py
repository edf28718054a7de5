"""The edge suite's cases for TreeEnsemble, TreeEnsembleRegressor and TreeEnsembleClassifier."""

from collections.abc import Iterator
from dataclasses import replace

from epcheck.suites.edge.ml.forests import AGGREGATES, COMPARISONS, MODES, TRANSFORMS, RandomForest
from epcheck.suites.edge.ml.graph import MlCase

Forests = dict[str, RandomForest]
"""By the label of a case."""


def cases() -> Iterator[MlCase]:
    """Yields the cases of the three operators."""
    for label, forest in (_branching() | _regressions() | _sets()).items():
        yield MlCase("TreeEnsemble", label, forest.ensemble, version=5)
    for dtype in "float64", "float16":
        yield MlCase("TreeEnsemble", "plain", RandomForest().ensemble, dtype, version=5)
    for op_type, method, forests in (
        ("TreeEnsembleRegressor", "regressor", _branching() | _regressions()),
        ("TreeEnsembleClassifier", "classifier", _classifications()),
    ):
        for label, forest in (forests | _with_ids()).items():
            yield MlCase(op_type, label, getattr(forest, method))
        plain, precise = RandomForest(), RandomForest(trees=20, as_tensors=True, base_values=True)
        for dtype in "float64", "int64", "int32":
            yield MlCase(op_type, "plain", getattr(plain, method), dtype)
        yield MlCase(op_type, "plain", getattr(plain, method), version=1)
        yield MlCase(op_type, "as_tensors", getattr(precise, method), "float64")


def _branching() -> Forests:
    """Each mode alone, for which kernels have loops of their own, and all modes together."""
    forests = {mode: RandomForest((mode,)) for mode in COMPARISONS}
    forests |= {f"{mode}+missing": RandomForest((mode,), missing=True) for mode in COMPARISONS}
    # NaN != x is true in C, so NEQ has only its own case with missing values.
    mixed = RandomForest(COMPARISONS[:-1], missing=True)
    return forests | {"missing": mixed, "missing+untracked": replace(mixed, tracks_missing=False)}


def _sets() -> Forests:
    """The mode MEMBER, which only TreeEnsemble has."""
    whole = RandomForest(("MEMBER",), whole_numbers=True)
    return {
        "MEMBER": whole,
        "MEMBER+missing": replace(whole, missing=True),
        "MEMBER+mixed": replace(whole, modes=MODES),
        "MEMBER+fractional_inputs": replace(whole, whole_numbers=False),
        "MEMBER+fractional_sets": replace(whole, whole_numbers=False, members=(-1, 0.5, 1.5)),
    }


def _regressions() -> Forests:
    """Each aggregate and transform, for several targets and for one."""
    forests = {name: RandomForest(aggregate=name) for name in AGGREGATES}
    forests |= _transformed()
    forests["many_trees"] = RandomForest(trees=130, depth=2, aggregate="AVERAGE")
    for label, forest in list(forests.items()):
        if not label.startswith("SOFTMAX"):  # of one score, it would be a constant
            forests[f"{label}+one_target"] = replace(forest, targets=1)
    return forests | {"deep": RandomForest(trees=1, depth=9, features=40)}


def _classifications() -> Forests:
    """Each transform, both types of labels, and each way to write a binary classifier."""
    return _transformed() | {
        "missing": RandomForest(COMPARISONS[:-1], missing=True),
        "strings": RandomForest(targets=6, label_type="string", probabilities=True),
        "many_trees": RandomForest(trees=130, depth=2, probabilities=True),
        "continued_ids": RandomForest(continued_ids=True),
        "binary": RandomForest(trees=3, depth=5, targets=1),
        "binary+probabilities": RandomForest(trees=3, depth=5, targets=1, probabilities=True),
        "binary+strings": RandomForest(targets=1, probabilities=True, label_type="string"),
        "binary+LOGISTIC": RandomForest(targets=1, transform="LOGISTIC", base_values=True),
        "two_classes": RandomForest(targets=2),
        "two_classes+probabilities": RandomForest(targets=2, probabilities=True),
    }


def _transformed() -> Forests:
    forests = {name: RandomForest(transform=name) for name in TRANSFORMS}
    # With so few trees, some targets get no vote and have the score 0.
    forests["SOFTMAX_ZERO"] = RandomForest(trees=2, targets=5, transform="SOFTMAX_ZERO")
    forests["PROBIT"] = RandomForest(trees=30, depth=1, transform="PROBIT", probabilities=True)
    return forests


def _with_ids() -> Forests:
    """What only the classifier and the regressor can express."""
    return {
        "base_values": RandomForest(trees=20, base_values=True),
        "base_values+no_votes": RandomForest(trees=1, base_values=True),
        "base_values+SOFTMAX": RandomForest(trees=20, base_values=True, transform="SOFTMAX"),
        "only_leaves": RandomForest(depth=0),
    }

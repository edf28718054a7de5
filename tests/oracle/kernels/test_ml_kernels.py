"""The kernels of `ai.onnx.ml`, against the CPU provider, and where that departs from the spec."""

import itertools

import numpy as np
import onnx
import pytest
import scipy.special
from single_nodes import SingleNode, draws

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
WORDS = np.array([["b", "zebra"], ["a", "b"]], object)
X = draws(0)(12, 4)
STEPS = np.round(2 * X) / 2
"""Rows that often equal a threshold."""


def ml(name, *inputs, **settings):
    return SingleNode(f"ai.onnx.ml.{name}", *inputs, **settings)


def numbers(seed, count):
    return draws(seed)(count).tolist()


def tensor(values, dtype):
    return onnx.numpy_helper.from_array(np.array(values, dtype))


def forest(prefix, targets, weigh=lambda w: w, modes=MODES, trees=6):
    """The attributes of full trees of depth 2, whose leaves each vote for all of `targets`."""
    rng, count = np.random.default_rng(1), 7 * trees
    ids = np.tile(np.arange(7), trees)
    votes = np.array(list(itertools.product(range(trees), range(3, 7), targets))).T.tolist()
    return {
        "nodes_treeids": np.repeat(range(trees), 7).tolist(),
        "nodes_nodeids": ids.tolist(),
        "nodes_modes": np.where(ids < 3, rng.choice(modes, count), "LEAF").tolist(),
        "nodes_featureids": rng.integers(0, 4, count).tolist(),
        "nodes_values": (rng.integers(-2, 3, count) / 2).tolist(),
        "nodes_truenodeids": np.where(ids < 3, 2 * ids + 1, 0).tolist(),
        "nodes_falsenodeids": np.where(ids < 3, 2 * ids + 2, 0).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, count).tolist(),
        **{f"{prefix}_{k}": v for k, v in zip(["treeids", "nodeids", "ids"], votes, strict=True)},
        f"{prefix}_weights": weigh(rng.standard_normal(len(votes[0]))).tolist(),
    }


def regressor(x=STEPS, targets=2, weigh=lambda w: w, modes=MODES, **settings):
    trees = forest("target", range(targets), weigh, modes)
    return ml("TreeEnsembleRegressor", x, n_targets=targets, **trees, **settings)


def classifier(targets, weigh=lambda w: w, **settings):
    trees = forest("class", targets, weigh)
    return ml("TreeEnsembleClassifier", STEPS, outputs="yz", **trees, **settings)


def tree_ensemble(x, **settings):
    return ml(
        "TreeEnsemble",
        x,
        ml=5,
        tree_roots=[0, 2],
        nodes_modes=tensor([0, 6, 6], np.uint8),
        nodes_featureids=[0, 1, 2],
        nodes_splits=tensor([0.5, 0, 0], x.dtype),
        membership_values=tensor([2, -1, np.nan, 0, 1, np.nan], x.dtype),
        nodes_truenodeids=[1, 1, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[0, 2, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_weights=tensor(numbers(2, 5), x.dtype),
        **{"n_targets": 2, "leaf_targetids": [0, 1, 0, 1, 1], **settings},
    )


def svc(classes, kernel, probabilities=False):
    pairs, vectors = classes * (classes - 1) // 2, 3 * classes
    calibration = {"prob_a": [-1.5] * pairs, "prob_b": numbers(3, pairs)} if probabilities else {}
    return ml(
        "SVMClassifier",
        X,
        outputs="yz",
        classlabels_ints=list(range(5, 5 + classes)),
        kernel_type=kernel,
        kernel_params=[0.25, 0.5, 3.0],
        vectors_per_class=[3] * classes,
        support_vectors=numbers(4, 4 * vectors),
        coefficients=numbers(5, (classes - 1) * vectors),
        rho=numbers(6, pairs),
        **calibration,
    )


LINEAR = {"coefficients": numbers(7, 12), "intercepts": numbers(8, 3)}
SVR = {"kernel_params": [0.3, 0.0, 0.0], "rho": [-0.1], "coefficients": numbers(9, 4)}
RBF = {**SVR, "kernel_type": "RBF", "n_supports": 4, "support_vectors": numbers(10, 16)}
ABC, BINARY = {"classlabels_strings": ["a", "b", "c"]}, {"classlabels_int64s": [4, 9]}
CATEGORIES = {"cats_strings": ["a", "b"], "cats_int64s": [7, 1]}
WITH_NAN = np.where(X > 1, np.nan, STEPS)
INTEGERS = (2 * STEPS).astype(np.int64)

NODES = [
    *(regressor(post_transform=name, base_values=[0.5, -1.0]) for name in TRANSFORMS),
    *(regressor(aggregate_function=name) for name in ("AVERAGE", "MIN", "MAX")),
    regressor(weigh=scipy.special.expit, aggregate_function="AVERAGE", post_transform="PROBIT"),
    regressor(WITH_NAN, modes=MODES[:5]),
    regressor(targets=1),
    regressor(STEPS.astype(np.float64)),
    *(classifier(range(3), post_transform=name, **ABC) for name in TRANSFORMS),
    classifier([0], lambda w: np.abs(w) / 5, **BINARY),
    classifier([0], **BINARY),
    classifier([0], post_transform="LOGISTIC", base_values=[0.3], **BINARY),
    tree_ensemble(np.round(X)),
    tree_ensemble(np.round(X).astype(np.float64), post_transform=3, aggregate_function=0),
    *(ml("LinearRegressor", X, targets=3, post_transform=name, **LINEAR) for name in TRANSFORMS),
    ml("LinearClassifier", INTEGERS, outputs="yz", post_transform="SOFTMAX", **LINEAR, **ABC),
    ml("LinearClassifier", X[0], outputs="yz", classlabels_ints=[3, 1, 2], **LINEAR),
    *(svc(3, kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    svc(2, "RBF"),
    svc(2, "RBF", probabilities=True),
    svc(4, "SIGMOID", probabilities=True),
    ml("SVMRegressor", X, **SVR),
    ml("SVMRegressor", X, **RBF),
    ml("SVMRegressor", X, one_class=1, **RBF),
    ml("Scaler", X, offset=numbers(11, 4), scale=numbers(12, 4)),
    ml("Scaler", INTEGERS, offset=[0.5], scale=[3.0]),
    *(ml("Normalizer", INTEGERS * (X[:, :1] > -1), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Binarizer", STEPS, threshold=0.5),
    ml("Imputer", WITH_NAN, imputed_value_floats=numbers(13, 4), replaced_value_float=np.nan),
    ml("Imputer", INTEGERS, imputed_value_int64s=[9], replaced_value_int64=1),
    ml("CategoryMapper", WORDS, default_int64=-4, **CATEGORIES),
    ml("CategoryMapper", INTEGERS, **CATEGORIES),
    ml("LabelEncoder", WORDS, ml=1, classes_strings=["a", "b"]),
    ml("LabelEncoder", INTEGERS, ml=1, classes_strings=["a", "b"], default_string="none"),
    ml(
        "LabelEncoder",
        WITH_NAN,
        ml=4,
        keys_floats=[0.5, np.nan],
        values_strings=["half", "missing"],
    ),
    ml("LabelEncoder", np.array(3), keys_int64s=[3], values_floats=[0.1]),
    ml(
        "LabelEncoder",
        WORDS,
        ml=4,
        keys_strings=["a", "b"],
        values_tensor=tensor([5, 6], np.int16),
        default_tensor=tensor([42], np.int16),
    ),
    ml("OneHotEncoder", WORDS, cats_strings=["b", "a"]),
    ml("OneHotEncoder", 2 * X, cats_int64s=[1, -1, 0]),
    ml("ArrayFeatureExtractor", X, np.array([[3], [0]])),
    ml("ArrayFeatureExtractor", WORDS.ravel(), np.array([1, 1, 2])),
    ml("FeatureVectorizer", INTEGERS, INTEGERS[:, :1], inputdimensions=[3, 2]),
    ml("DictVectorizer", {"c": 0.1, "a": 2.0, "x": 3.0}, string_vocabulary=["a", "b", "c"]),
    ml("DictVectorizer", {2: 0.5}, int64_vocabulary=[1, 2]),
    ml("CastMap", {3: 1.5, 1: -2.5}, cast_to="TO_INT64"),
    ml("CastMap", {3: 1.5, 1: 2.0}, map_form="SPARSE", max_map=5),
    ml("ZipMap", X[:, :3].copy(), **ABC),
]


@pytest.mark.parametrize("node", NODES, ids=repr)
def test_the_cpu_provider_passes_and_a_small_error_does_not(run_context, node):
    node.assert_passes(run_context)


def test_a_single_target_is_transformed_too(run_context):
    one = {"n_targets": 1, "leaf_targetids": [0] * 5}
    raw = tree_ensemble(STEPS, **one).expected(run_context)["y"].value
    logistic = tree_ensemble(STEPS, post_transform=2, **one).expected(run_context)["y"].value
    np.testing.assert_allclose(logistic, scipy.special.expit(raw), rtol=1e-6)


def test_transform_number_1_is_softmax_as_the_spec_says(run_context):
    raw = tree_ensemble(STEPS).expected(run_context)["y"].value
    softmax = tree_ensemble(STEPS, post_transform=1).expected(run_context)["y"].value
    np.testing.assert_allclose(softmax, scipy.special.softmax(raw, 1), rtol=1e-6)


def test_a_label_is_open_only_at_a_near_tie(run_context):
    x = np.array([[1, 1 + 1e-7], [1, 1.001], [2, 1]], np.float32)
    weights = {"coefficients": [1.0, 0.0, 0.0, 1.0], "intercepts": [0.0, 0.0]}
    node = ml("LinearClassifier", x, outputs="yz", classlabels_ints=[4, 9], **weights)
    labels = node.expected(run_context)["y"]
    assert labels.allowed.tolist() == [np.inf, 0, 0]
    assert labels.value[1:].tolist() == [9, 4]


def test_whole_votes_get_no_tolerance(run_context):
    expected = regressor(weigh=lambda w: np.round(9 * w)).expected(run_context)["y"]
    assert expected.allowed is None or not expected.allowed.any()


def test_the_shipped_forest_passes_with_its_maps(run_context):
    verdict = run_context.check("cpu", "check_parity", "forest")
    assert (verdict.status, verdict.metrics["warnings"]) == ("pass", []), verdict.message

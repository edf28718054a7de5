"""Kernels for the tree ensembles. All rows go down all trees at once, one level at a time."""

import math
from dataclasses import dataclass

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Node
from epcheck.oracle.kernels.ml import predictions
from epcheck.oracle.kernels.ml.attributes import class_labels, floats, listed
from epcheck.oracle.kernels.ml.predictions import Prediction
from epcheck.oracle.kernels.products import remembered

_TRUE_IF_LESS_EQUAL_GREATER = {
    b"BRANCH_LEQ": (True, True, False),
    b"BRANCH_LT": (True, False, False),
    b"BRANCH_GTE": (False, True, True),
    b"BRANCH_GT": (False, False, True),
    b"BRANCH_EQ": (False, True, False),
    b"BRANCH_NEQ": (True, False, True),
    b"BRANCH_MEMBER": (False, False, False),
    b"LEAF": (False, False, False),
}
"""When each mode takes the true branch. The order is that of TreeEnsemble's numbers."""
_OUTCOMES = np.array(list(_TRUE_IF_LESS_EQUAL_GREATER.values()))
_MODES = {name: number for number, name in enumerate(_TRUE_IF_LESS_EQUAL_GREATER)}
_MEMBER, _LEAF = _MODES[b"BRANCH_MEMBER"], _MODES[b"LEAF"]
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in flat arrays, and the votes of their leaves."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    children: Array
    """The false child of each node, and then the true child of each."""
    members: Array
    """The values in the sets of BRANCH_MEMBER, each as the complex number `node + value * 1j`."""
    vote_nodes: Array
    """The leaf that casts each vote, in ascending order."""
    vote_targets: Array
    vote_weights: Array

    def leaves(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree, row by row."""
        nodes = np.tile(self.roots, len(x))
        moving = np.arange(nodes.size)
        for _ in range(len(self.modes) + 1):
            moving = moving[self.modes[nodes[moving]] != _LEAF]
            if not moving.size:
                return nodes
            at = nodes[moving]
            value, threshold = x[moving // len(self.roots), self.features[at]], self.thresholds[at]
            is_true = _OUTCOMES[self.modes[at], 1 - (value < threshold) + (value > threshold)]
            if self.members.size:
                is_true |= np.isin(at + value * 1j, self.members)
            is_true = np.where(np.isnan(value), self.missing_is_true[at], is_true)
            nodes[moving] = self.children[is_true.astype(int), at]
        raise ValueError("a tree has a cycle")

    def scores(self, x: Array, targets: int, aggregate: str) -> tuple[Array, Array]:
        """Each row's score for each target, and its error in roundoffs."""
        leaves, trees = self.leaves(x), len(self.roots)
        starts = np.searchsorted(self.vote_nodes, leaves)
        counts = np.searchsorted(self.vote_nodes, leaves, "right") - starts
        votes = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        rows, shape = np.repeat(np.arange(leaves.size) // trees, counts), (len(x), targets)
        cells = np.ravel_multi_index((rows, self.vote_targets[votes]), shape)
        weights = self.vote_weights[votes]
        if aggregate in ("MIN", "MAX"):
            extremes = np.full(math.prod(shape), np.nan)
            (np.fmin if aggregate == "MIN" else np.fmax).at(extremes, cells, weights)
            return np.where(np.isnan(extremes), 0, extremes).reshape(shape), np.zeros(shape)
        divisor = {"SUM": 1, "AVERAGE": trees}[aggregate]
        total, size = (
            np.bincount(cells, terms, math.prod(shape)).reshape(shape) / divisor
            for terms in (weights, np.abs(weights))
        )
        # Whole numbers add up exactly. Converters use such votes to get the ids of the leaves.
        if divisor == 1 and size.max(initial=0) < 2**24 and not (weights % 1).any():
            return total, np.zeros(shape)
        # A random forest adds many equal votes, whose roundings all go one way.
        return total, (1 + math.sqrt(trees) / 2) * size + trees / 8 * np.abs(total)


def _missing_is_true(node: Node, count: int) -> Array:
    flags = listed(node, "nodes_missing_value_tracks_true")
    return flags != 0 if flags.size else np.zeros(count, bool)


@remembered
def _forest_by_ids(node: Node, prefix: str) -> Forest:
    """Reads an ensemble that names each node by its tree's id and its own."""
    trees, ids = listed(node, "nodes_treeids"), listed(node, "nodes_nodeids")
    keys = (trees << 32) + ids
    order = np.argsort(keys)

    def position(tree_ids: Array, node_ids: Array) -> Array:
        wanted = (tree_ids << 32) + node_ids
        found = order[np.searchsorted(keys, wanted, sorter=order)]
        if (keys[found] != wanted).any():
            raise ValueError("a tree names a node that it doesn't have")
        return np.asarray(found)

    modes = np.array([_MODES[mode] for mode in node.attributes["nodes_modes"]])
    branches = modes != _LEAF
    child_ids = np.stack([listed(node, "nodes_falsenodeids"), listed(node, "nodes_truenodeids")])
    children = position(trees, np.where(branches, child_ids, ids))
    roots = np.unique(trees, return_index=True)[1]
    if np.isin(roots, children[:, branches]).any() or (modes == _MEMBER).any():
        raise NotImplementedError("a tree doesn't begin with its root, or tests a set")
    voters = position(listed(node, f"{prefix}_treeids"), listed(node, f"{prefix}_nodeids"))
    by_voter = np.argsort(voters, kind="stable")
    return Forest(
        roots,
        modes,
        listed(node, "nodes_featureids"),
        floats(node, "nodes_values_as_tensor", "nodes_values"),
        _missing_is_true(node, len(modes)),
        children,
        np.zeros(0),
        voters[by_voter],
        listed(node, f"{prefix}_ids")[by_voter],
        floats(node, f"{prefix}_weights_as_tensor", f"{prefix}_weights")[by_voter],
    )


@remembered
def _forest_by_positions(node: Node) -> Forest:
    """Reads a TreeEnsemble. Its leaves have lists of their own, and go after the branches."""
    modes, weights = listed(node, "nodes_modes"), floats(node, "leaf_weights")
    children = [
        listed(node, f"nodes_{side}nodeids") + len(modes) * listed(node, f"nodes_{side}leafs")
        for side in ("false", "true")
    ]
    values = floats(node, "membership_values")
    separators = np.isnan(values)
    owners = np.flatnonzero(modes == _MEMBER)[separators.cumsum()[~separators]]
    return Forest(
        listed(node, "tree_roots"),
        np.concatenate([modes, np.full(len(weights), _LEAF)]),
        listed(node, "nodes_featureids"),
        floats(node, "nodes_splits"),
        _missing_is_true(node, len(modes)),
        np.stack(children),
        owners + values[~separators] * 1j,
        len(modes) + np.arange(len(weights)),
        listed(node, "leaf_targetids"),
        weights,
    )


def _with_base_values(node: Node, scores: Array, units: Array, unit: float) -> tuple[Array, Array]:
    """Adds the base values to the scores, and turns their errors into absolute ones."""
    base = floats(node, "base_values_as_tensor", "base_values")
    if not base.size:
        return scores, unit * units
    if len(base) != scores.shape[1]:
        raise NotImplementedError("the spec wants one base value for each score")
    return scores + base, unit * (units + np.abs(scores + base))


def _tree_ensemble(node: Node, x: Array, unit: float) -> Prediction:
    aggregate = _AGGREGATES[node.attributes.get("aggregate_function", 1)]
    scores, units = _forest_by_positions(node).scores(x, node.attributes["n_targets"], aggregate)
    return Prediction(scores, unit * units)


def _tree_regressor(node: Node, x: Array, unit: float) -> Prediction:
    aggregate = node.attributes.get("aggregate_function", "SUM")
    summed = _forest_by_ids(node, "target").scores(x, node.attributes["n_targets"], aggregate)
    return Prediction(*_with_base_values(node, *summed, unit))


def _tree_classifier(node: Node, x: Array, unit: float) -> Prediction:
    forest, classes = _forest_by_ids(node, "class"), len(class_labels(node))
    if classes != 2 or forest.vote_targets.any():
        summed = forest.scores(x, classes, "SUM")
        return predictions.by_top_score(*_with_base_values(node, *summed, unit))
    # Converters write a binary classifier as votes for class 0 that mean class 1. Votes that are
    # never negative and not transformed are probabilities. Others are margins.
    scores, errors = _with_base_values(node, *forest.scores(x, 1, "SUM"), unit)
    score, error, transform = scores[:, 0], errors[:, 0], predictions.post_transform(node)
    if transform not in ("NONE", "LOGISTIC"):
        raise NotImplementedError("no converter defines this transform of a single score")
    if transform == "NONE" and (forest.vote_weights >= 0).all():
        return predictions.by_threshold(score, error, 0.5, 1 - score)
    return predictions.by_threshold(score, error, 0, -score)


_NODES = """nodes_featureids nodes_modes nodes_truenodeids nodes_falsenodeids nodes_hitrates
    nodes_missing_value_tracks_true"""
_NODES_BY_IDS = f"""{_NODES} nodes_treeids nodes_nodeids nodes_values nodes_values_as_tensor
    nodes_hitrates_as_tensor base_values base_values_as_tensor"""

KERNELS = {
    "ai.onnx.ml.TreeEnsemble": predictions.regressor(
        _tree_ensemble,
        f"""{_NODES} nodes_splits nodes_trueleafs nodes_falseleafs tree_roots membership_values
        leaf_targetids leaf_weights n_targets aggregate_function""",
        keeps_type=True,
    ),
    "ai.onnx.ml.TreeEnsembleRegressor": predictions.regressor(
        _tree_regressor,
        f"""{_NODES_BY_IDS} target_treeids target_nodeids target_ids target_weights
        target_weights_as_tensor n_targets aggregate_function""",
    ),
    "ai.onnx.ml.TreeEnsembleClassifier": predictions.classifier(
        _tree_classifier,
        f"""{_NODES_BY_IDS} class_treeids class_nodeids class_ids class_weights
        class_weights_as_tensor classlabels_int64s""",
    ),
}

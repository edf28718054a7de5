"""Generates random tree ensembles, in the form of each of the three operators that hold them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.suites.builder.values import Array, Random
from epcheck.suites.edge.ml import graph
from epcheck.suites.edge.ml.graph import MlNode, tensor_type, typed

COMPARISONS = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
# TreeEnsemble gives a mode, an aggregate and a transform by its position in these three.
MODES = (*COMPARISONS, "MEMBER")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_THRESHOLDS = np.array([-1, -0.3, 0, 0.5, 1, 2], np.float32)
_EARLY_LEAF_SHARE = 0.15


@dataclass(frozen=True)
class RandomForest:
    """The settings of an ensemble. Its public methods each generate a node of one operator."""

    modes: tuple[str, ...] = COMPARISONS
    trees: int = 7
    depth: int = 3
    features: int = 4
    targets: int = 3
    """The number of targets or classes that the leaves vote for."""
    aggregate: str | None = None
    transform: str | None = None
    probabilities: bool = False
    """True if the votes are positive, and a row's add up to less than 1."""
    missing: bool = False
    """True if the examples have NaN."""
    tracks_missing: bool = True
    """False leaves out the attribute that says where NaN goes."""
    base_values: bool = False
    as_tensors: bool = False
    """True to give the numbers as float64 tensors, where an operator has lists too."""
    continued_ids: bool = False
    """True if the nodes' ids don't restart at 0 in each tree, which only a classifier allows."""
    members: tuple[float, ...] = (-1, 0, 1, 2, 40)
    """The values that the sets of the mode MEMBER are drawn from."""
    whole_numbers: bool = False
    """True if the examples have only whole numbers, as the codes of categories are."""
    label_type: str = "int64"
    rows: tuple[int, ...] = graph.ROWS

    def regressor(self, rng: Random, dtype: str) -> MlNode:
        """Generates a TreeEnsembleRegressor."""
        attributes = self._by_ids(rng, "target")
        attributes |= {"n_targets": self.targets, "aggregate_function": self.aggregate}
        return MlNode([self._examples(rng, dtype)], [tensor_type("float32")], attributes)

    def classifier(self, rng: Random, dtype: str) -> MlNode:
        """Generates a TreeEnsembleClassifier. With one target it is binary, as converters write."""
        labels = graph.class_labels(self.label_type, max(self.targets, 2), "classlabels_int64s")
        attributes = self._by_ids(rng, "class") | labels
        outputs = graph.classifier_outputs(self.label_type)
        return MlNode([self._examples(rng, dtype)], outputs, attributes)

    def ensemble(self, rng: Random, dtype: str) -> MlNode:
        """Generates a TreeEnsemble, which numbers its branches and its leaves separately."""
        trees, children = self._grow(rng)
        is_leaf = children[:, 0] == 0
        positions = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1
        children, leaves = children[~is_leaf], int(is_leaf.sum())
        modes = rng.choice([MODES.index(mode) for mode in self.modes], len(children))
        members: list[float] = []
        for _ in range(np.count_nonzero(modes == MODES.index("MEMBER"))):
            members += [*rng.permutation(self.members)[: rng.randint(1, 5)], np.nan]
        attributes = {
            **self._tests(rng, len(children)),
            "tree_roots": positions[np.unique(trees, return_index=True)[1]],
            "nodes_modes": typed(modes, "uint8"),
            "nodes_splits": typed(rng.choice(_THRESHOLDS, len(children)), dtype),
            "membership_values": typed(members, dtype) if members else None,
            "leaf_targetids": rng.randint(0, self.targets, leaves),
            "leaf_weights": typed(self._weights(rng, leaves), dtype),
            "n_targets": self.targets,
            "aggregate_function": self.aggregate and AGGREGATES.index(self.aggregate),
            "post_transform": self.transform and TRANSFORMS.index(self.transform),
        }
        for side, child in zip(("true", "false"), children.T, strict=True):
            attributes[f"nodes_{side}nodeids"] = positions[child]
            attributes[f"nodes_{side}leafs"] = typed(is_leaf[child], "int64")
        return MlNode([self._examples(rng, dtype)], [tensor_type(dtype)], attributes)

    def _by_ids(self, rng: Random, prefix: str) -> dict[str, Any]:
        """The attributes that the classifier and the regressor share."""
        trees, children = self._grow(rng)
        count, is_leaf = len(trees), children[:, 0] == 0
        ids = np.arange(count) - (0 if self.continued_ids else np.searchsorted(trees, trees))
        # A leaf votes for one target, and perhaps for others.
        votes = rng.rand(count, self.targets) < 0.5
        votes[range(count), rng.randint(0, self.targets, count)] = True
        voters, targets = np.nonzero(votes & is_leaf[:, None])
        modes = rng.choice([f"BRANCH_{mode}" for mode in self.modes], count)
        suffix = "_as_tensor" if self.as_tensors else ""
        return {
            **self._tests(rng, count),
            "nodes_treeids": trees,
            "nodes_nodeids": ids,
            "nodes_modes": np.where(is_leaf, "LEAF", modes),
            "nodes_truenodeids": ids[children[:, 0]],
            "nodes_falsenodeids": ids[children[:, 1]],
            f"nodes_values{suffix}": typed(rng.choice(_THRESHOLDS, count), "float64"),
            f"{prefix}_treeids": trees[voters],
            f"{prefix}_nodeids": ids[voters],
            f"{prefix}_ids": targets,
            f"{prefix}_weights{suffix}": self._weights(rng, len(voters)),
            f"base_values{suffix}": rng.uniform(-1, 1, self.targets) if self.base_values else None,
            "post_transform": self.transform,
        }

    def _grow(self, rng: Random) -> tuple[Array, Array]:
        """Each node's tree, and the positions of its true and false child, or zeros for a leaf."""
        trees: list[int] = []
        children: list[list[int]] = []

        def add(tree: int, depth: int) -> int:
            position = len(trees)
            trees.append(tree)
            children.append([0, 0])
            if depth < self.depth and (depth == 0 or rng.rand() > _EARLY_LEAF_SHARE):
                first, second = add(tree, depth + 1), add(tree, depth + 1)
                children[position] = [first, second] if rng.rand() < 0.5 else [second, first]
            return position

        for tree in range(self.trees):
            add(tree, 0)
        return np.array(trees), np.array(children)

    def _tests(self, rng: Random, count: int) -> dict[str, Any]:
        """The feature that each of `count` nodes tests, and where it sends NaN."""
        tracks = rng.randint(0, 2, count) if self.missing and self.tracks_missing else None
        features = rng.randint(0, self.features, count)
        return {"nodes_featureids": features, "nodes_missing_value_tracks_true": tracks}

    def _weights(self, rng: Random, count: int) -> Array:
        if self.probabilities:
            return rng.uniform(0.05, 0.95, count) / self.trees
        return rng.standard_normal(count)

    def _examples(self, rng: Random, dtype: str) -> list[Array]:
        """For each run, rows whose values are mostly a threshold or the next number beside one."""
        pool = typed([-2, -1, 0, 1, 2, 3, 40], dtype)
        if dtype.startswith("float") and not self.whole_numbers:
            exact = typed(_THRESHOLDS, dtype)
            # The numbers beside 0 are subnormal, which a provider may flush.
            beside = [np.nextafter(exact, 9 * side)[exact != 0] for side in (1, -1)]
            pool = typed([*exact, *exact, *np.concatenate(beside), -0.0, np.inf, -np.inf], dtype)
        if self.missing:
            pool = typed([*pool, *[np.nan] * (len(pool) // 3)], dtype)
        return [rng.choice(pool, (count, self.features)) for count in self.rows]

"""Trees in XGBoost's JSON model format. Writing it needs no XGBoost."""

import json
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from trefed.arrays import Floats
from trefed.results.tree import Tree

# The first version whose models carry the names of their categories.
_VERSION = [3, 1, 0]
_NO_PARENT = 2**31 - 1

OBJECTIVES: dict[str, dict[str, Any]] = {
    "gaussian": {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}},
    "binomial": {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}},
    "poisson": {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}},
    "multinomial": {"name": "multi:softprob"},
}

Features = Mapping[str, Sequence[str] | None]
"""Each feature's levels by its name, or None for a number."""


def feature_name(label: str) -> str:
    """Replace the characters that XGBoost does not allow in a name."""
    return label.translate(str.maketrans({"[": "⟦", "]": "⟧", "<": "＜"}))


def model_json(
    features: Features,
    family: str,
    base: Sequence[float],
    iterations: Sequence[Sequence[tuple[int, Tree, Floats]]],
) -> bytes:
    """Write a model whose iterations each list (output, tree, the tree's values).

    `base` has an entry for each output: a margin if there are classes, and otherwise a mean.
    """
    trees = [entry for iteration in iterations for entry in iteration]
    objective = OBJECTIVES[family]
    classes = len(base) if family == "multinomial" else 0
    if classes:
        objective = objective | {"softmax_multiclass_param": {"num_class": str(classes)}}
    levels = list(features.values())
    model = {
        "cats": _categories(levels),
        "gbtree_model_param": {
            "num_parallel_tree": str(len(iterations[0]) // len(base) if iterations else 1),
            "num_trees": str(len(trees)),
        },
        "iteration_indptr": [0, *accumulate(map(len, iterations))],
        "tree_info": [output for output, _, _ in trees],
        "trees": [_tree(k, tree, values, levels) for k, (_, tree, values) in enumerate(trees)],
    }
    learner = {
        "attributes": {},
        "feature_names": list(features),
        "feature_types": ["float" if names is None else "c" for names in levels],
        "gradient_booster": {"model": model, "name": "gbtree"},
        "learner_model_param": {
            "base_score": json.dumps(list(base)),
            "boost_from_average": "0",
            "num_class": str(classes),
            "num_feature": str(len(features)),
            "num_target": str(1 if classes else len(base)),
        },
        "objective": objective,
    }
    # XGBoost's reader does not undo \u escapes.
    whole = {"learner": learner, "version": _VERSION}
    return json.dumps(whole, separators=(",", ":"), ensure_ascii=False).encode()


def _tree(
    number: int, tree: Tree, values: Floats, levels: Sequence[Sequence[str] | None]
) -> dict[str, Any]:
    left = np.array(tree.left)
    inner = np.flatnonzero(left >= 0)
    parents = np.full(len(left), _NO_PARENT)
    parents[left[inner]] = parents[left[inner] + 1] = inner
    rights = {
        node: _rights(len(levels[tree.feature[node]] or ()), lefts)
        for node, lefts in sorted(tree.levels_left.items())
    }
    sizes = [len(right) for right in rights.values()]
    return {
        "base_weights": values.tolist(),
        "categories": [level for right in rights.values() for level in right],
        "categories_nodes": list(rights),
        "categories_segments": [0, *accumulate(sizes)][:-1],
        "categories_sizes": sizes,
        "default_left": list(map(int, tree.missing_left)),
        "id": number,
        "left_children": tree.left,
        "loss_changes": tree.gain,
        "parents": parents.tolist(),
        "right_children": np.where(left < 0, -1, left + 1).tolist(),
        "split_conditions": np.where(left < 0, values, tree.threshold).tolist(),
        "split_indices": np.maximum(tree.feature, 0).tolist(),
        "split_type": [int(node in rights) for node in range(len(left))],
        "sum_hessian": tree.weight,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(levels)),
            "num_nodes": str(len(left)),
            "size_leaf_vector": "1",
        },
    }


def _rights(levels: int, lefts: Sequence[int]) -> list[int]:
    """List the levels that go right. XGBoost needs one even if only missing values do."""
    return sorted(set(range(levels)) - set(lefts)) or [levels]


def _categories(levels: Sequence[Sequence[str] | None]) -> dict[str, Any]:
    """List the levels, so that XGBoost matches a data frame's categories by name."""
    encoded = [[name.encode() for name in names or ()] for names in levels]
    if not any(encoded):
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    return {
        "enc": [
            {
                "offsets": [0, *accumulate(map(len, names))] if names else [],
                "values": np.frombuffer(b"".join(names), np.int8).tolist(),
            }
            for names in encoded
        ],
        "feature_segments": [0, *accumulate(map(len, encoded))],
        "sorted_idx": [
            k for names in encoded for k in sorted(range(len(names)), key=names.__getitem__)
        ],
    }

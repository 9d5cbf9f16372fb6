"""Fits each recipe to all the tests, and gives the result as plain numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .explaining import Fit, shap_values
from .fitting import Numbers, Request, fit, prepare, risks, share_of_positives

# Mean SHAP values are over a sample of the tests, and a smaller one where each costs thousands of predictions.
SAMPLE, SAMPLE_WITH_PCA, BACKGROUND = 1000, 100, 16


def plain_tree(classifier: Any, tree: Any) -> dict[str, list[float]]:
    return {
        "left": np.maximum(tree.children_left, 0).tolist(),
        "right": np.maximum(tree.children_right, 0).tolist(),
        "input": np.maximum(tree.feature, 0).tolist(),
        "threshold": np.where(tree.children_left < 0, 0, tree.threshold).tolist(),
        "value": share_of_positives(classifier, tree.value[:, 0]).tolist(),
        "weight": tree.weighted_n_node_samples.tolist(),
    }


def plain(steps: dict[str, Any], classifier: Any, sample: Numbers) -> Fit:
    fill = np.nan_to_num(steps["fill"].statistics_)
    center, scale = np.zeros_like(fill), np.ones_like(fill)
    components = background = np.zeros((0, 0))
    if "scale" in steps:
        center, scale = steps["scale"].mean_, steps["scale"].scale_
    if "pca" in steps:
        center, components = center + steps["pca"].mean_ * scale, steps["pca"].components_
        background = (steps["fill"].transform(sample[-BACKGROUND:]) - center) / scale
    return {
        "fill": fill.tolist(),
        "center": center.tolist(),
        "scale": scale.tolist(),
        "components": components.tolist(),
        "background": background.tolist(),
        "importance": [],
        "trees": [plain_tree(classifier, tree.tree_) for tree in getattr(classifier, "estimators_", [classifier])],
    }


def answers(request: Request) -> Iterator[dict[str, Any]]:
    table, seed = np.array(request["rows"], dtype=float), request["seed"]
    for task in request["tasks"]:
        rows = table[:, task["columns"]]
        preprocessing, inputs, labels = prepare(task, rows, np.array(request["labels"][task["verdict"]]), seed)
        classifier, shuffled = fit(task, inputs, labels, seed), np.random.default_rng(seed).permutation(rows)
        stored = plain(preprocessing.named_steps, classifier, shuffled)
        _, values = shap_values(stored, shuffled[: SAMPLE_WITH_PCA if stored["components"] else SAMPLE], seed)
        stored["importance"] = np.abs(values).mean(axis=0).tolist()
        yield {"fit": stored, "risks": risks(classifier, preprocessing.transform(rows)).tolist()}

"""SHAP values, from a model as it is stored."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import shap
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
# Of the 65,536 that 16 features have.
COALITIONS = 512


class Fit(TypedDict):
    fill: list[float]
    center: list[float]
    scale: list[float]
    components: list[list[float]]
    background: list[list[float]]
    importance: list[float]
    trees: list[dict[str, list[float]]]


def for_shap(tree: dict[str, list[float]], trees: int) -> dict[str, Any]:
    is_leaf = np.array(tree["left"]) == 0
    left, right, inputs = (np.where(is_leaf, -1, tree[name]) for name in ("left", "right", "input"))
    return {
        "children_left": left,
        "children_right": right,
        "children_default": left,
        "features": inputs,
        "thresholds": np.array(tree["threshold"], dtype=float),
        "values": np.array(tree["value"], dtype=float)[:, None] / trees,
        "node_sample_weight": np.array(tree["weight"], dtype=float),
    }


def shap_values(fit: Fit, rows: Numbers, seed: int) -> tuple[float, Numbers]:
    """The risk of a test of which nothing is known, and what each row's features add to that."""
    trees = [for_shap(tree, len(fit["trees"])) for tree in fit["trees"]]
    explainer = shap.TreeExplainer({"trees": trees, "input_dtype": np.float32, "internal_dtype": np.float64})
    standard = (np.where(np.isnan(rows), fit["fill"], rows) - fit["center"]) / fit["scale"]
    if fit["components"]:
        # The trees' own values would be those of components, which mean nothing to a reader.
        forest, components = explainer.model, np.array(fit["components"]).T
        np.random.seed(seed)
        explainer = shap.KernelExplainer(lambda some: forest.predict(some @ components), np.array(fit["background"]))
        values = explainer.shap_values(standard, nsamples=COALITIONS, l1_reg=False, silent=True)
    else:
        values = explainer.shap_values(standard)
    return float(np.ravel(explainer.expected_value)[0]), np.reshape(values, rows.shape)


def answers(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    rows = np.array(request["rows"], dtype=float)
    for task in request["tasks"]:
        base, values = shap_values(task["fit"], rows[:, task["columns"]], request["seed"])
        yield {"base": base, "values": values.tolist()}

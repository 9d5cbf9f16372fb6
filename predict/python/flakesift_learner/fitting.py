"""A recipe's steps, as scikit-learn and imbalanced-learn have them, with their own defaults."""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np
from imblearn.combine import SMOTEENN, SMOTETomek
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import EditedNearestNeighbours, TomekLinks
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

Numbers = NDArray[np.float64]
Labels = NDArray[np.bool_]

CLEANERS = {"tomek": TomekLinks, "enn": EditedNearestNeighbours}
OVERSAMPLERS = {"smote": SMOTE, "smote-tomek": SMOTETomek, "smote-enn": SMOTEENN}
CLASSIFIERS = {
    "decision-tree": DecisionTreeClassifier,
    "random-forest": RandomForestClassifier,
    "extra-trees": ExtraTreesClassifier,
}


class Task(TypedDict):
    verdict: str
    feature_set: str
    preprocessing: str
    balancing: str
    classifier: str
    columns: list[int]
    by_project: bool


class Request(TypedDict):
    seed: int
    processes: int
    rows: list[list[float | None]]
    projects: list[int]
    labels: dict[str, list[bool]]
    tasks: list[Task]


def prepare(task: Task, rows: Numbers, labels: Labels, seed: int) -> tuple[Any, Numbers, Labels]:
    """The preprocessing, fitted to these rows alone, and the balanced examples that it gives."""
    steps = [("fill", SimpleImputer(strategy="median", keep_empty_features=True))]
    if task["preprocessing"] != "none":
        steps.append(("scale", StandardScaler()))
    if task["preprocessing"] == "pca":
        steps.append(("pca", PCA(random_state=seed)))
    preprocessing = Pipeline(steps)
    inputs, balancing = preprocessing.fit_transform(rows), task["balancing"]
    if balancing == "none":
        return preprocessing, inputs, labels
    sampler = CLEANERS[balancing]() if balancing in CLEANERS else OVERSAMPLERS[balancing](random_state=seed)
    balanced, their_labels = sampler.fit_resample(inputs, labels)
    # Where the features tell nothing apart, cleaning can leave no example at all.
    return (preprocessing, balanced, their_labels) if len(balanced) else (preprocessing, inputs, labels)


def fit(task: Task, inputs: Numbers, labels: Labels, seed: int) -> Any:
    return CLASSIFIERS[task["classifier"]](random_state=seed).fit(inputs, labels)


def share_of_positives(classifier: Any, by_class: Numbers) -> Numbers:
    """Balancing may have left only one class."""
    shares: Numbers = by_class @ classifier.classes_.astype(float) / by_class.sum(axis=1)
    return shares


def risks(classifier: Any, inputs: Numbers) -> Numbers:
    return share_of_positives(classifier, classifier.predict_proba(inputs))

"""Scores recipes on tests that no step of theirs was fitted to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix, f1_score, precision_score, recall_score
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold

from .fitting import Labels, Numbers, Request, Task, fit, prepare, risks

Indices = NDArray[np.int64]
FOLDS = 10
EXECUTION_TIME = 3


def in_first_tenth(ranking: Numbers, labels: Labels, projects: Indices) -> float:
    """The share of the positives among each project's highest tenth. Tests that tie share the places that are left."""
    found = 0.0
    for project in np.unique(projects):
        values, positive = ranking[projects == project], labels[projects == project]
        places = len(values) / 10
        edge = np.sort(values)[::-1][int(places)]
        found += positive[values > edge].sum() + positive[values == edge].mean() * (places - (values > edge).sum())
    return float(found / labels.sum())


def scores(held_out: Numbers, labels: Labels, projects: Indices) -> dict[str, Any]:
    predicted = held_out > 0.5
    _, false_positives, false_negatives, true_positives = confusion_matrix(labels, predicted).ravel().tolist()
    return {
        "true_positives": true_positives,
        "false_positives": false_positives,
        "false_negatives": false_negatives,
        "precision": precision_score(labels, predicted) if predicted.any() else None,
        "recall": recall_score(labels, predicted),
        "f1": f1_score(labels, predicted),
        "in_riskiest_tenth": in_first_tenth(held_out, labels, projects),
    }


def score_group(tasks: list[Task], rows: Numbers, labels: Labels, projects: Indices, seed: int) -> list[dict[str, Any]]:
    """The tasks differ only in their classifier, so they share each fold's preparation."""
    rows = rows[:, tasks[0]["columns"]]

    def validate(folds: Iterable[tuple[Indices, Indices]]) -> list[dict[str, Any]]:
        held_out = np.zeros((len(tasks), len(rows)))
        for train, test in folds:
            preprocessing, inputs, balanced = prepare(tasks[0], rows[train], labels[train], seed)
            for number, task in enumerate(tasks):
                held_out[number, test] = risks(fit(task, inputs, balanced, seed), preprocessing.transform(rows[test]))
        return [scores(predictions, labels, projects) for predictions in held_out]

    ten_fold = validate(StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(rows, labels))
    unseen = validate(LeaveOneGroupOut().split(rows, labels, projects)) if tasks[0]["by_project"] else None
    return [
        {**task, "ten_fold": ten_fold[number], "unseen_project": unseen and unseen[number]}
        for number, task in enumerate(tasks)
    ]


def answers(request: Request) -> Iterator[dict[str, Any]]:
    rows, projects = np.array(request["rows"], dtype=float), np.array(request["projects"])
    labels = {task["verdict"]: np.array(request["labels"][task["verdict"]]) for task in request["tasks"]}
    for verdict, positive in labels.items():
        slowest = in_first_tenth(np.nan_to_num(rows[:, EXECUTION_TIME]), positive, projects)
        yield {"verdict": verdict, "positives": int(positive.sum()), "in_slowest_tenth": slowest}
    groups = [list(group) for _, group in groupby(request["tasks"], lambda task: dict(task, classifier=""))]
    work = (
        delayed(score_group)(tasks, rows, labels[tasks[0]["verdict"]], projects, request["seed"]) for tasks in groups
    )
    for scored in Parallel(n_jobs=min(request["processes"], len(groups)), return_as="generator")(work):
        yield from scored

"""How well one run's features predict flakesift's own verdicts, and what a model gains under a budget."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from . import table
from .clock import Stopwatch
from .suites import CACHE, Suite, load
from .workspace import FLAKESIFT, copy_of

# What is there is not measured again, so that an interrupted benchmark can go on.
KEPT = CACHE / "prediction"
JOB = ["--no-leaks", "--no-provoke", "--confidence", "0.9"]
PATIENCE = 4
SEEDS = (1, 2, 3)
FLAKY = ("nod", "od")
FEWEST_OF_A_KIND = 10
USUAL = ["--predict=od", "--feature-set=flake16", "--preprocessing=scaling", "--balancing=smote"]
USUAL += ["--classifier=random-forest"]


def kept(suite: Suite, name: str) -> Path:
    return KEPT / suite.name / name


def label(suite: Suite, limit: float) -> dict[str, Any]:
    """Makes the suite's features and verdicts, and gives the report."""
    report = kept(suite, "report.json")
    if not report.exists():
        report.parent.mkdir(parents=True, exist_ok=True)
        with copy_of(suite) as workspace:
            features = [FLAKESIFT, "features", "--csv", str(kept(suite, "features.csv"))]
            workspace.run(features, XDG_CACHE_HOME=str(CACHE), **pip_settings()).check_returncode()
            workspace.flakesift(Stopwatch(), PATIENCE * limit, *JOB, "--csv", str(kept(suite, "verdicts.csv")))
            shutil.copy(workspace.report(), report)
    return dict(json.loads(report.read_text()))


def pip_settings() -> dict[str, str]:
    """A workspace has a home of its own, where pip would not find the user's index."""
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    settings = (line.partition("=") for line in listed.splitlines())
    return {f"PIP_{key.rpartition('.')[2].upper().replace('-', '_')}": value.strip("'") for key, _, value in settings}


def learn(task: str, suites: list[Suite], flag: str, file: Path, *recipe: str) -> Path:
    if not file.exists():
        data = [f"--verdicts={kept(suite, 'verdicts.csv')}" for suite in suites]
        data += [str(kept(suite, "features.csv")) for suite in suites]
        subprocess.run([FLAKESIFT, "model", task, *data, *recipe, flag, str(file)], check=True, stdout=sys.stderr)
    return file


def with_verdict(report: dict[str, Any], *verdicts: str) -> set[str]:
    return {test["id"] for test in report["tests"] if test["verdict"] in verdicts}


def show_scores(evaluation: dict[str, Any]) -> None:
    table.header("Verdict", "Tested on", "Features", "Best recipe", "Precision", "Recall", "F1", "Median F1")
    for baseline in evaluation["verdicts"]:
        for scheme in ("ten_fold", "unseen_project"):
            for features in ("flake16", "flakeflagger"):
                choice = (baseline["verdict"], features)
                rows = [row for row in evaluation["results"] if (row["verdict"], row["feature_set"]) == choice]
                if rows[0][scheme]:
                    best = max(rows, key=lambda row: row[scheme]["f1"])
                    recipe = ", ".join(best[step] for step in ("preprocessing", "balancing", "classifier"))
                    scores = [best[scheme][score] or 0 for score in ("precision", "recall", "f1")]
                    scores.append(median(row[scheme]["f1"] for row in rows))
                    table.row(baseline["verdict"], scheme, features, recipe, *(f"{score:.2f}" for score in scores))
    print("", *evaluation["notes"], sep="\n")


def show_model(file: Path, suite: Suite, evaluation: dict[str, Any]) -> None:
    predict = [FLAKESIFT, "predict", "--model", str(file), "--features", str(kept(suite, "features.csv")), "--json=-"]
    forests = json.loads(subprocess.run(predict, check=True, capture_output=True).stdout)["model"]
    slowest = {baseline["verdict"]: baseline["in_slowest_tenth"] for baseline in evaluation["verdicts"]}
    table.header("Usual recipe for", "F1", "F1, unseen", "In the riskiest tenth, unseen", "In the slowest", "SHAP")
    for forest in forests:
        steps = ("verdict", "feature_set", "preprocessing", "balancing", "classifier")
        (row,) = (row for row in evaluation["results"] if all(row[step] == forest[step] for step in steps))
        unseen = row["unseen_project"] or {"f1": float("nan"), "in_riskiest_tenth": float("nan")}
        scores = [row["ten_fold"]["f1"], unseen["f1"], unseen["in_riskiest_tenth"], slowest[forest["verdict"]]]
        shap = ", ".join(f"{share['feature']} {share['shap']:.3f}" for share in forest["importance"])
        table.row(forest["verdict"], *(f"{score:.2f}" for score in scores), shap)


def show_own_projects(suites: list[Suite], reports: dict[str, dict[str, Any]]) -> None:
    """Each suite learns from its own verdicts alone, by the usual recipe."""
    table.header("Own project", "OD", "Precision", "Recall", "F1", "In the riskiest tenth", "In the slowest")
    for suite in suites:
        counts = [len(with_verdict(reports[suite.name], verdict)) for verdict in ("od", "non-flaky")]
        if min(counts) >= FEWEST_OF_A_KIND:
            evaluation = json.loads(learn("evaluate", [suite], "--json", kept(suite, "own.json"), *USUAL).read_text())
            scores, slowest = evaluation["results"][0]["ten_fold"], evaluation["verdicts"][0]["in_slowest_tenth"]
            shown = [*(scores[name] or 0 for name in ("precision", "recall", "f1", "in_riskiest_tenth")), slowest]
            table.row(suite.name, counts[0], *(f"{score:.2f}" for score in shown))


def found_within(suite: Suite, flaky: set[str], seconds: float, *flags: str) -> list[float]:
    """How many are seen both passing and failing, and how many have a verdict, on average."""
    seen = judged = 0
    for seed in SEEDS:
        with copy_of(suite) as workspace:
            budget = ["--seed", str(seed), "--budget", f"{round(seconds * 1000)}ms"]
            workspace.flakesift(Stopwatch(), seconds + 120, *JOB, *budget, *flags)
            report = json.loads(workspace.report().read_text())
        seen += len(flaky & {test["id"] for test in report["tests"] if test["flaky"]})
        judged += len(flaky & with_verdict(report, *FLAKY))
    return [seen / len(SEEDS), judged / len(SEEDS)]


def show_budgets(suites: list[Suite], reports: dict[str, dict[str, Any]]) -> None:
    table.header("Suite", "Budget", "Flaky", "Seen", "Judged", "Seen, with a model", "Judged, with a model")
    rows = []
    for suite in suites:
        if flaky := with_verdict(reports[suite.name], *FLAKY):
            others = [other for other in suites if other != suite]
            model = learn("train", others, "--output", kept(suite, "model-of-the-others.json"))
            guidance = ["--model", str(model), "--features", str(kept(suite, "features.csv"))]
            budget = reports[suite.name]["cost"]["wall_seconds"] / 10
            found = [*found_within(suite, flaky, budget), *found_within(suite, flaky, budget, *guidance)]
            rows.append([len(flaky), *found])
            table.row(suite.name, f"{budget:.1f} s", *(f"{count:.3g}" for count in rows[-1]))
    table.row("All", "", *(f"{sum(column):.3g}" for column in zip(*rows, strict=True)))


def measure(known: list[Suite], limit: float) -> None:
    suites, reports = [*known, *load("more-suites.json")], {}
    table.header("Suite", "Non-flaky", "NOD", "OD", "Seconds")
    for suite in suites:
        report = reports[suite.name] = label(suite, limit)
        counts = [len(with_verdict(report, verdict)) for verdict in ("non-flaky", *FLAKY)]
        table.row(suite.name, *counts, round(report["cost"]["wall_seconds"]))
    evaluation = json.loads(learn("evaluate", suites, "--json", KEPT / "evaluation.json").read_text())
    show_scores(evaluation)
    show_model(learn("train", suites, "--output", KEPT / "model.json"), suites[0], evaluation)
    show_own_projects(suites, reports)
    show_budgets(suites, reports)

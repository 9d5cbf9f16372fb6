"""Reads one request as JSON, and prints each answer as it comes."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from importlib import import_module

# Loaded on demand, since shap takes seconds.
MODULES = {"train": "training", "evaluate": "evaluating", "explain": "explaining"}


def main(what: str) -> None:
    out = sys.stdout
    with redirect_stdout(sys.stderr):
        for answer in import_module(f"flakesift_learner.{MODULES[what]}").answers(json.load(sys.stdin)):
            print(json.dumps(answer, allow_nan=False), file=out, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

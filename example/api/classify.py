"""Has a coordinator classify and score outcomes that another tool recorded.

pip install grpcio grpcio-tools
FLAKESIFT_TOKEN=... python classify.py 127.0.0.1:7433
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

# grpcio compiles the .proto files that it finds on the path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
results: Any = grpc.protos("flakesift/v1/result.proto")
api: Any = grpc.protos("flakesift/v1/analysis_service.proto")
services: Any = grpc.services("flakesift/v1/analysis_service.proto")


def matrix() -> Iterator[Any]:
    """One message for each run. test_total fails whenever test_currency has run before it."""
    for run in range(100):
        order = ["test_currency", "test_total"] if run % 2 else ["test_total", "test_currency"]
        request = api.ClassifyRequest()
        for position, test in enumerate(order):
            status = "STATUS_FAILED" if (test, position) == ("test_total", 1) else "STATUS_PASSED"
            request.outcomes.add(test=test, run=str(run), mode="MODE_SHUFFLED", status=status, position=position)
        yield request


def main(address: str) -> None:
    token = [("authorization", f"Bearer {os.environ.get('FLAKESIFT_TOKEN', '')}")]
    # With TLS: grpc.secure_channel(address, grpc.ssl_channel_credentials())
    with grpc.insecure_channel(address) as channel:
        analysis = services.AnalysisServiceStub(channel)
        for page in analysis.Classify(matrix(), metadata=token):
            for test in page.results:
                print(test.id, results.Verdict.Name(test.verdict), list(test.suspects))

        history = api.TestOutcomes(id="test_login", outcomes=["STATUS_PASSED"] * 8 + ["STATUS_FAILED"] * 2)
        (answer,) = analysis.Score(iter([api.ScoreRequest(tests=[history])]), metadata=token)
        score = answer.scores[0].score
        print(f"test_login fails {score.failure_rate:.0%} of the time ({score.lower:.0%} to {score.upper:.0%})")


if __name__ == "__main__":
    main(sys.argv[1])

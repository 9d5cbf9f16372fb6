"""hash-seed: the first element of a set"""

MIRRORS = {f"mirror-{number}" for number in range(150)} | {"retired"}


def test_flaky():
    assert next(iter(MIRRORS)).startswith("mirror")


def test_healthy():
    assert min(MIRRORS).startswith("mirror")

"""timing: a cache entry that is assumed not to have expired"""

import time


def lookup_after_work(clock):
    value, expires = "token", clock() + 0.04
    time.sleep(0.01)
    return value if clock() < expires else None


def test_flaky():
    assert lookup_after_work(time.monotonic) == "token"


def test_healthy():
    assert lookup_after_work(lambda: 0.0) == "token"

"""timing: a tight timeout on a future"""

from concurrent.futures import ThreadPoolExecutor


def checksum_within(seconds):
    with ThreadPoolExecutor() as pool:
        return pool.submit(sum, range(200_000)).result(timeout=seconds)


def test_flaky():
    assert checksum_within(0.04) > 0


def test_healthy():
    assert checksum_within(60) > 0

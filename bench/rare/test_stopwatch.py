"""timing: a limit on elapsed time"""

import time


def cost_of_indexing(clock):
    began = clock()
    sorted(str(number) for number in range(50_000))
    return clock() - began


def test_flaky():
    assert cost_of_indexing(time.perf_counter) < 0.05


def test_healthy():
    assert cost_of_indexing(time.process_time) < 5

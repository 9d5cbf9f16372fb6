"""random-seed: random ids that are assumed to differ"""

import random


def test_flaky():
    assert len({random.randrange(10_000) for _ in range(10)}) == 10


def test_healthy():
    assert len(set(random.sample(range(10_000), 10))) == 10

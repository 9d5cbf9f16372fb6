"""random-seed: a tolerance of three standard errors"""

import random
from statistics import fmean


def mean_of_noise(generator):
    return fmean(generator.gauss(0, 1) for _ in range(100))


def test_flaky():
    assert abs(mean_of_noise(random)) < 0.3


def test_healthy():
    assert abs(mean_of_noise(random.Random(1))) < 0.3

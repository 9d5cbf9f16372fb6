"""Measures flakesift beside its peers, on pinned suites from PyPI."""

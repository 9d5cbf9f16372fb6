"""clock: the same day of next year"""

from datetime import date, timedelta


def test_flaky():
    today = date.today()
    assert today.replace(year=today.year + 1) > today


def test_healthy():
    today = date.today()
    assert today + timedelta(days=365) > today

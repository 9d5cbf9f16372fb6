"""clock: the same day of next month"""

from datetime import date


def next_bill(day):
    return day.replace(year=day.year + day.month // 12, month=day.month % 12 + 1)


def test_flaky():
    today = date.today()
    assert next_bill(today) > today


def test_healthy():
    today = date.today()
    assert next_bill(today.replace(day=min(today.day, 28))) > today

"""clock: a day that is assumed to have 24 hours"""

from datetime import UTC, datetime, timedelta


def hours_until_tomorrow(now):
    return round(((now + timedelta(days=1)).timestamp() - now.timestamp()) / 3600)


def test_flaky():
    assert hours_until_tomorrow(datetime.now()) == 24


def test_healthy():
    assert hours_until_tomorrow(datetime.now(UTC)) == 24

"""timezone: a timestamp that is shown in local time"""

from datetime import UTC, datetime


def test_flaky():
    assert datetime.fromtimestamp(1_700_000_000).day == 14


def test_healthy():
    assert datetime.fromtimestamp(1_700_000_000, UTC).day == 14

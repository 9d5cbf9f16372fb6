"""clock: today's date, read twice"""

from datetime import date


def invoice():
    return {"issued": date.today()}


def test_flaky():
    assert invoice()["issued"] == date.today()


def test_healthy():
    assert date.today() <= invoice()["issued"] <= date.today()

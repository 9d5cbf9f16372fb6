"""clock: a timestamp in whole seconds, read twice"""

import hashlib
import time


def signed():
    return int(time.time()), hashlib.pbkdf2_hmac("sha256", b"message", b"key", 2000)


def test_flaky():
    assert signed()[0] == int(time.time())


def test_healthy():
    assert int(time.time()) <= signed()[0] <= int(time.time())

"""timing: a counter that two threads share without a lock"""

import threading
from contextlib import nullcontext


def with_fee(balance):
    return balance + 1


def total_after_payments(guard):
    account = {"balance": 0}

    def pay():
        for _ in range(1500):
            with guard:
                account["balance"] = with_fee(account["balance"])

    threads = [threading.Thread(target=pay) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return account["balance"]


def test_flaky():
    assert total_after_payments(nullcontext()) == 3000


def test_healthy():
    assert total_after_payments(threading.Lock()) == 3000

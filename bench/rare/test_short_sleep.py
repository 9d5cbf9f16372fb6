"""timing: a sleep that stands in for waiting"""

import threading
import time


def start_upload(sent):
    def upload():
        time.sleep(0.005)
        sent.append("report.csv")

    thread = threading.Thread(target=upload)
    thread.start()
    return thread


def test_flaky():
    sent = []
    start_upload(sent)
    time.sleep(0.03)
    assert sent


def test_healthy():
    sent = []
    thread = start_upload(sent)
    time.sleep(0.03)
    thread.join()
    assert sent

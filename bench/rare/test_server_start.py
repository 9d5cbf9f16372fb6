"""timing: a client that assumes its server's thread has started"""

import socket
import threading
import time


def greeting(wait):
    is_listening = threading.Event()
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))

        def serve():
            server.listen()
            is_listening.set()
            with server.accept()[0] as connection:
                connection.sendall(b"!")

        threading.Thread(target=serve, daemon=True).start()
        wait(is_listening)
        with socket.create_connection(server.getsockname()) as client:
            return client.recv(1)


def test_flaky():
    assert greeting(lambda _: time.sleep(0.02)) == b"!"


def test_healthy():
    assert greeting(threading.Event.wait) == b"!"

"""network: a service that the test does not start"""

import os
import socket


def peer_of(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        return connection.getpeername()[1]


def test_flaky():
    assert peer_of(int(os.environ["SERVICE_PORT"]))


def test_healthy():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert peer_of(server.getsockname()[1])

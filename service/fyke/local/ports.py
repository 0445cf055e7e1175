"""Loopback ports for local servers."""

import random
import socket

HOST = "127.0.0.1"
# Below the range that systems give to outgoing connections, so that a port stays free while
# its server restarts.
_CANDIDATES = range(15_000, 32_000)
_given: set[int] = set()


def is_free(port: int) -> bool:
    """Return whether a server could listen on `port` now."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """Return a free port that this process has not been given before."""
    while True:
        port = random.SystemRandom().choice(_CANDIDATES)
        if port not in _given and is_free(port):
            _given.add(port)
            return port

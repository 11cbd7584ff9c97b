"""A free port for a server, and whether the server is up."""

import re
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

from nightbench.harness.programs.running import Running

HOST = "127.0.0.1"
ANSWER_S = 5


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listening:
        return int(listening.getsockname()[1])


def is_up(server: Running, port: int, ready: str | None) -> bool:
    """`ready` is a path that must answer, or a pattern for its output. Else its port must open."""
    if ready and not ready.startswith("/"):
        return bool(re.search(ready, server.output, re.MULTILINE))
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, ANSWER_S)) as http:
        http.connect()
        if ready:
            http.request("GET", ready)
        return not ready or 200 <= http.getresponse().status < 300
    return False

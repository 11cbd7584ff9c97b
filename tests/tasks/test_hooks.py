"""The webhook and the commit status, against an HTTP server on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from nightbench.records import NightbenchError
from nightbench.tasks import hooks


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, headers = http.script.pop(0) if http.script else (200, {})
            if status == 200:
                http.received.append((self.path, self.headers["Authorization"], content))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    http = HTTPServer(("127.0.0.1", 0), Handler)
    http.script, http.received, http.waits = [], [], []
    http.url = f"http://127.0.0.1:{http.server_port}"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(hooks, "time", SimpleNamespace(sleep=http.waits.append, time=time.time))
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    yield http
    http.shutdown()
    http.server_close()


def test_a_webhook_waits_as_asked_outlasts_an_outage_and_posts_once(project, server, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_WEBHOOK_URL", f"{server.url}/s3cr3t")
    server.script += [(429, {"Retry-After": "7"}), (503, {}), (503, {}), (503, {})]
    project.commit(**{"<!channel>": "incorrect"})
    with pytest.raises(NightbenchError, match="could not send webhook: HTTP 503"):
        project.cli("run")
    assert server.waits == [7, 2, 4]
    project.cli("run"), project.cli("run")
    [(path, _, message)] = server.received
    assert path == "/s3cr3t"
    assert "&lt;!channel&gt; incorrect" in message["text"]
    assert not any(b"s3cr3t" in file.read_bytes() for file in project.home.outbox.rglob("*.*"))


def test_a_refused_message_is_set_aside_and_not_tried_again(project, server, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_WEBHOOK_URL", server.url)
    server.script.append((404, {}))
    project.commit(mul="incorrect")
    with pytest.raises(NightbenchError, match="refused"):
        project.cli("run")
    project.cli("run")
    assert (server.received, server.waits, len(project.emails())) == ([], [], 1)


def test_statuses_mark_the_night_and_the_culprit(project, server, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_GITHUB_TOKEN", "t0ken")
    project.configure(f"[alerts]\ngithub_repository = 'us/lib'\ngithub_api = '{server.url}'")
    reset = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3600)}
    server.script.append((403, reset))
    with pytest.raises(NightbenchError, match="could not send github"):
        project.cli("run")
    assert server.waits == []
    guilty, tip = project.commit(mul="incorrect"), project.commit()
    project.cli("run")
    assert {(path, login, status["state"]) for path, login, status in server.received} == {
        (f"/repos/us/lib/statuses/{sha}", "Bearer t0ken", state)
        for sha, state in ((project.first, "success"), (guilty, "failure"), (tip, "failure"))
    }

"""The webhook and the commit status, against an HTTP server on loopback."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from nightbench.records import NightbenchError
from nightbench.tasks.delivery import http as posting
from nightbench.tasks.delivery import outbox
from scenes import body


@contextmanager
def serving():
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
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    yield http
    http.shutdown()
    http.server_close()


@pytest.fixture
def server(monkeypatch):
    with serving() as http:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(
            posting, "time", SimpleNamespace(sleep=http.waits.append, time=time.time)
        )
        yield http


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


def test_a_long_name_costs_no_message_its_verdict_its_culprit_or_its_parameters(
    project, server, monkeypatch
):
    name = f"speed: forward[{','.join(f'parameter{n}={n}' for n in range(30))}]"
    monkeypatch.setenv("NIGHTBENCH_WEBHOOK_URL", f"{server.url}/chat")
    project.commit(**{name: 10})
    project.nights(1)
    monkeypatch.setenv("NIGHTBENCH_GITHUB_TOKEN", "t0ken")
    project.configure(f"[alerts]\ngithub_repository = 'us/lib'\ngithub_api = '{server.url}'")
    guilty = project.commit(**{name: 20})
    project.cli("run", "--no-report")
    [email], posted = project.emails(), {path: content for path, _, content in server.received}
    status, chat = posted[f"/repos/us/lib/statuses/{guilty}"], posted["/chat"]
    for line in (email["Subject"], status["description"], chat["text"].splitlines()[1]):
        assert re.search(rf"speed: forward.*=29\] slower \(.*\), caused by {guilty[:10]}", line)
    assert f"  - {name} (" in body(email)
    assert f">{name} (" in body(email, "html")
    comment = project.cli("compare", "main~1", "main").stdout.replace("\\", "")
    assert f"| {name} (" in comment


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


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_posted_to_with_the_token_only_on_the_same_server(server, status):
    with serving() as other:
        for location in ("/moved", f"{other.url}/moved"):
            server.script.append((status, {"Location": location}))
            posting.send(f"{server.url}/old", {"state": "success"}, "t0ken")
    assert server.received == [("/moved", "Bearer t0ken", {"state": "success"})]
    assert other.received == [("/moved", None, {"state": "success"})]


def test_a_redirect_loop_ends(server):
    server.script += [(307, {"Location": "/again"})] * 20
    with pytest.raises(posting.Refused, match="HTTP 307"):
        posting.send(server.url, {})


def test_netrc_neither_replaces_a_login_nor_adds_one(server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password mine")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.script.append((307, {"Location": "/moved"}))
    posting.send(server.url, {}, "t0ken")
    posting.send(server.url, {})
    posting.send(server.url.replace("//", "//a:b@"), {})
    assert [login for _, login, _ in server.received] == ["Bearer t0ken", None, "Basic YTpi"]


def test_a_dead_webhook_is_retried_and_its_address_is_never_logged(server, caplog):
    caplog.set_level("DEBUG")
    with serving() as gone:
        pass
    with pytest.raises(posting.Undelivered, match=r"^ConnectionError$"):
        posting.send(f"{gone.url}/s3cr3t", {})
    assert server.waits == [1, 2, 4]
    assert "s3cr3t" not in caplog.text


def test_a_short_github_rate_limit_is_waited_out(server):
    reset = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 50)}
    server.script += [(403, reset), (429, {})]
    posting.send(server.url, {}, "t0ken")
    assert 4 < server.waits[0] <= 50
    assert (server.waits[1:], len(server.received)) == ([60], 1)


def test_a_malformed_token_is_not_shown(server):
    with pytest.raises(posting.Undelivered) as raised:
        posting.send(server.url, {}, "s3cr3t\nmore")
    assert "s3cr3t" not in str(raised.value)


def test_a_forbidden_status_waits_and_holds_up_no_other(project, server):
    for name in "ab":
        post = posting.Post(to="github", url=f"{server.url}/{name}", body={})
        outbox.post_hook(project.home, name, post)
    server.script.append((403, {}))
    with pytest.raises(NightbenchError, match="HTTP 403"):
        outbox.deliver(project.home, "lib", outbox.Channels(github_token="t0ken"))
    outbox.deliver(project.home, "lib", outbox.Channels(github_token="t0ken"))
    assert [path for path, _, _ in server.received] == ["/b", "/a"]

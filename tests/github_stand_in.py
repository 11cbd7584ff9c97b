"""A stand-in for what pull requests need of GitHub's REST API and runner, written from its docs."""

import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import yaml

from scenes import NIGHTBENCH, ROOT

REPOSITORY, TOKEN = "acme/lib", "t0ken"
BOT = {"login": "github-actions[bot]", "type": "Bot"}


class GitHub:
    def __init__(self):
        self.user = BOT  # whose token it is
        self.heads = {}  # by the number of a pull request
        self.comments, self.statuses, self.writes = [], [], []
        self.marks = {}  # the comments on lines, by id
        self.lose_an_answer = False
        self.is_forbidden = lambda method, path: False
        self.before = lambda method, path: None

    def comment(self, body, user):
        made = {"id": len(self.comments) + 1, "body": body, "user": user}
        self.comments.append(made | {"html_url": f"https://github.example/c/{made['id']}"})
        return self.comments[-1]

    def pull(self, number):
        return {"number": number, "state": "open", "head": {"sha": self.heads[number]}}

    def answer(self, method, path, query, body):
        self.before(method, path)
        if self.is_forbidden(method, path) or (path == "/user" and self.user == BOT):
            return 403, {"message": "Resource not accessible by integration"}
        if path == "/user":
            return 200, self.user
        if body and len(body.get("body", "")) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        match method, path.removeprefix(f"/repos/{REPOSITORY}/").split("/"):
            case "GET", ["pulls", number] if int(number) in self.heads:
                return 200, self.pull(int(number))
            case "GET", ["commits", sha, "pulls"]:
                return 200, [self.pull(n) for n, head in self.heads.items() if head == sha]
            case "GET", ["issues", _, "comments"]:
                size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
                return 200, self.comments[size * (page - 1) : size * page]
            case "POST", ["issues", _, "comments"]:
                self.writes.append("created")
                made = self.comment(body["body"], self.user)
                lost, self.lose_an_answer = self.lose_an_answer, False
                return (502, {}) if lost else (201, made)
            case "PATCH", ["issues", "comments", number]:
                self.writes.append("edited")
                self.comments[int(number) - 1]["body"] = body["body"]
                return 200, self.comments[int(number) - 1]
            case "GET", ["pulls", _, "comments"]:
                return 200, list(self.marks.values())
            case "POST", ["pulls", number, "comments"]:
                has_place = "line" in body or body.get("subject_type") == "file"
                if body["commit_id"] != self.heads[int(number)] or not has_place:
                    return 422, {"message": "Validation Failed"}
                made = {"id": max(self.marks, default=0) + 1, "user": self.user, **body}
                self.marks[made["id"]] = made
                return 201, made
            case "PATCH", ["pulls", "comments", number]:
                self.marks[int(number)] |= body
                return 200, self.marks[int(number)]
            case "DELETE", ["pulls", "comments", number]:
                del self.marks[int(number)]
                return 204, None
            case "POST", ["statuses", sha] if re.fullmatch("[0-9a-f]{40}", sha):
                known = body["state"] in ("error", "failure", "pending", "success")
                if not known or len(body["description"]) > 140:
                    return 422, {"message": "Validation Failed"}
                self.statuses.append({"sha": sha, **body})
                return 201, body
        return 404, {"message": "Not Found"}


@contextmanager
def serving_github():
    github = GitHub()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, size = urlsplit(self.path), int(self.headers["Content-Length"] or 0)
            body = json.loads(self.rfile.read(size) or "null")
            status, answer = 401, {"message": "Bad credentials"}
            if self.headers["Authorization"] == f"Bearer {TOKEN}":
                query = dict(parse_qsl(url.query))
                status, answer = github.answer(self.command, url.path, query, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        github.url = f"http://127.0.0.1:{server.server_port}"
        yield github
        server.shutdown()


def run_action(checkout, pull_request, **inputs):
    """Runs its shell steps as a runner does, until one fails. The checkout is there already."""
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    given = {name: each["default"] for name, each in action["inputs"].items()}
    values = {f"inputs.{k}": v for k, v in (given | {"token": TOKEN} | inputs).items()}
    values |= {f"github.event.pull_request.{k}": v for k, v in pull_request.items()}
    runner = {
        "PATH": f"{Path(NIGHTBENCH).parent}:{os.environ['PATH']}",
        "RUNNER_TEMP": str(checkout),
        "GITHUB_STEP_SUMMARY": str(checkout / "summary"),
        "NIGHTBENCH_GITHUB_TOKEN": "",
    }
    for step in (step for step in action["runs"]["steps"] if "run" in step):
        assert "${{" not in step["run"], "a title or a branch's name would become a command"
        env = {k: values.get(v.strip("${} "), "") for k, v in step["env"].items()}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(
            command, cwd=checkout, env=os.environ | runner | env, capture_output=True, text=True
        )
        if done.returncode:
            break
    return done

"""A repository's login, against git's own HTTP server program."""

import base64
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from github_stand_in import TOKEN, run_action
from nightbench.records import NightbenchError
from nightbench.tasks.execution.git import split_login
from nightbench.tasks.execution.mirror import Mirror
from scenes import CONFIG, Repository, without

TOKENS = ["s3c/r3t", "s3c/r3t\n", "s3c@r/3t", "s3c#r3t?", "s3c r3t$'\"\\n", "s3c:r3t%"]


class Forge(BaseHTTPRequestHandler):
    """Serves the repositories in `server.root`, and their LFS files, to `server.login`."""

    def answer(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        wanted = "Basic " + base64.b64encode(self.server.login.encode()).decode()
        path, _, query = self.path.partition("?")
        is_signed = path.startswith("/lfs/") and query == "signed"
        if self.headers["Authorization"] != wanted and not is_signed:
            return self.reply(401, [("WWW-Authenticate", 'Basic realm="git"')], b"")
        if path.endswith("/objects/batch"):
            objects = json.loads(content)["objects"]
            for each in objects:
                href = f"http://{self.headers['Host']}/lfs/{each['oid']}{self.server.signature}"
                each["actions"] = {"download": {"href": href}}
            kind = ("Content-Type", "application/vnd.git-lfs+json")
            return self.reply(200, [kind], json.dumps({"objects": objects}).encode())
        if path.startswith("/lfs/"):
            [stored] = self.server.root.glob(f"lib/.git/lfs/objects/*/*/{path[5:]}")
            return self.reply(200, [], stored.read_bytes())
        env = os.environ | {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=content, env=env)
        head, _, body = output.partition(b"\r\n\r\n")
        return self.reply(200, [line.split(": ") for line in head.decode().splitlines()], body)

    do_GET = do_POST = answer

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def forge(project, tmp_path, monkeypatch):
    """The user's git would store any login that worked, in `tmp_path`."""
    store = f'[credential]\nhelper = "store --file={tmp_path}/logins"\n'
    (tmp_path / "gitconfig").write_text(store)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Forge) as server:
        server.root, server.site = project.path, f"127.0.0.1:{server.server_port}"
        server.signature = ""
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def mirror_at(project, url):
    project.configure(base=CONFIG.replace('url = "lib"', f'url = "{url}"'))
    mirror = Mirror.of(project.config, project.home)
    mirror.update()
    return mirror


def is_stored(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("whole", [False, True])
def test_any_token_logs_in_and_is_never_shown(project, forge, monkeypatch, tmp_path, token, whole):
    monkeypatch.setenv("TOKEN", token)
    monkeypatch.setenv("URL", f"http://bot:{token}@{forge.site}/lib")
    url = "${URL}" if whole else f"http://bot:${{TOKEN}}@{forge.site}/lib"
    forge.login = "bot:another"
    with pytest.raises(NightbenchError, match="Authentication failed") as raised:
        mirror_at(project, url)
    assert "s3c" not in str(raised.value)
    assert "3t" not in str(raised.value)
    forge.login = f"bot:{token.strip()}"
    mirror_at(project, url).check_out(project.first, tmp_path / "tree")
    assert not is_stored(tmp_path, "bot:s3c")


def test_a_token_may_stand_alone(project, forge, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3.c/r3t")
    forge.login = "s3.c/r3t:"
    assert (
        mirror_at(project, f"http://${{TOKEN}}@{forge.site}/lib").url == f"http://{forge.site}/lib"
    )


def test_a_user_alone_gets_the_password_that_git_has_stored(project, forge, tmp_path):
    (tmp_path / "logins").write_text(f"http://other:no@{forge.site}\nhttp://bot:pw@{forge.site}\n")
    forge.login = "bot:pw"
    assert mirror_at(project, f"http://bot@{forge.site}/lib").resolve("main") == project.first


def test_a_line_break_inside_a_token_is_named_and_the_token_is_not(project, forge, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3c\nr3t")
    with pytest.raises(NightbenchError, match="holds a line break") as raised:
        mirror_at(project, f"http://bot:${{TOKEN}}@{forge.site}/lib")
    assert "s3c" not in str(raised.value)
    assert "r3t" not in str(raised.value)


def test_the_login_reaches_submodules_and_lfs_files(project, forge, monkeypatch, tmp_path):
    if not shutil.which("git-lfs"):
        without("LFS", "git-lfs is not installed")
    Repository(project.path / "inner").commit({"kernel.cu": "pinned"})
    project.repository.git("submodule", "--quiet", "add", "../inner")
    project.repository.git("lfs", "install", "--local")
    sha = project.repository.commit({".gitattributes": "*.bin filter=lfs\n", "a.bin": "weights"})
    monkeypatch.setenv("TOKEN", "s3c/r3t")
    forge.login = "bot:s3c/r3t"
    mirror_at(project, f"http://bot:${{TOKEN}}@{forge.site}/lib").check_out(sha, tmp_path / "tree")
    assert (tmp_path / "tree/inner/kernel.cu").read_text() == "pinned"
    assert (tmp_path / "tree/a.bin").read_text() == "weights"
    assert not is_stored(tmp_path, "bot:s3c")


@pytest.mark.slow
def test_the_action_gets_the_lfs_files_of_both_commits_and_of_its_checkout(
    project, forge, monkeypatch, tmp_path
):
    if not shutil.which("git-lfs"):
        without("LFS", "git-lfs is not installed")
    origin, checkout = project.repository, tmp_path / "checkout"
    origin.git("lfs", "install", "--local")
    config = CONFIG.replace('url = "lib"', 'url = "."').replace(
        "python3 -S", "grep -q weights a.bin; test -z $GIT_CONFIG_VALUE_0; python3 -S"
    )
    files = {".gitattributes": "*.bin filter=lfs\n", "nightbench.toml": config}
    base, head = (origin.commit(files | {"a.bin": f"{age} weights"}) for age in ("old", "new"))
    # As actions/checkout leaves it: with pointers, and no login.
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    origin.git("clone", "--quiet", ".", str(checkout))
    origin.git("-C", checkout, "remote", "set-url", "origin", f"http://{forge.site}/acme/lib")
    assert "weights" not in (checkout / "a.bin").read_text()
    forge.login, forge.signature = f"x-access-token:{TOKEN}", "?signed"
    monkeypatch.setenv("GITHUB_SERVER_URL", f"http://{forge.site}")
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/lib")
    event = {"number": "7", "head.repo.full_name": "acme/lib", "base.sha": base, "head.sha": head}
    done = run_action(checkout, event, comment="false")
    assert (done.returncode, "2 unchanged" in done.stdout) == (0, True), done.stderr
    assert (checkout / "a.bin").read_text() == "new weights"
    assert not is_stored(tmp_path, TOKEN)
    assert not is_stored(tmp_path, base64.b64encode(forge.login.encode()).decode())


@pytest.mark.parametrize(
    ("url", "public", "user", "password"),
    [
        ("https://a:b%2Fc@example.com/x", "https://example.com/x", "a", "b/c"),
        ("HTTPS://me@corp.com:b@example.com/x", "HTTPS://example.com/x", "me@corp.com", "b"),
        ("https://a:12/c@forge/x", "https://forge/x", "a", "12/c"),
        ("https://a:b@example.com/@scope/x", "https://example.com/@scope/x", "a", "b"),
        ("htps://a:b@example.com/x", "htps://example.com/x", "a", "b"),
    ],
)
def test_a_login_is_told_from_the_address(url, public, user, password):
    address, login = split_login(url)
    assert (address, login.user, login.password) == (public, user, password)


@pytest.mark.parametrize(
    "url", ["https://example.com/@scope/x", "ssh://git@example.com/x", "git@example.com:x", "/a@b"]
)
def test_an_at_sign_need_not_be_a_login(url):
    assert split_login(url) == (url, None)


def test_a_clones_own_header_gets_what_it_lacks_and_is_not_stored(project, forge, tmp_path):
    """actions/checkout keeps its token so."""
    forge.login, login = "bot:s3cr3t", base64.b64encode(b"bot:s3cr3t").decode()
    project.commit(mul=40)
    for setting in ("allowFilter", "allowAnySHA1InWant"):
        project.repository.git("config", f"uploadpack.{setting}", "true")
    header = f"--config=http.http://{forge.site}/.extraheader=Authorization: Basic {login}"
    thin = ("--quiet", "--depth=1", "--filter=blob:none")
    project.repository.git("clone", *thin, header, f"http://{forge.site}/lib", "../work")
    mirror = mirror_at(project, "work")
    mirror.check_out(mirror.resolve("main~1"), tmp_path / "tree")
    assert json.loads((tmp_path / "tree/times.json").read_text())["mul"] == 20
    assert not is_stored(project.home.root, login)
    assert not is_stored(tmp_path / "tree", login)

"""The project that faults.py runs, its mail server, and what must hold after a fault."""

import email
import email.policy
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import EmailMessage
from pathlib import Path

from aiosmtpd.controller import Controller
from measuring import free_port

import nightbench.cli
from nightbench.home import Home
from nightbench.report.email import INCIDENTS_HEADER
from nightbench.warehouse.queries.user_sql import ask

IMPORTED_ROWS = 30

CONFIG = """
project = "lib"
[repository]
url = "lib"
ref = "main"
[build]
command = "cp times built"
[suites.ops]
kind = "command"
command = "awk -v seed=$$ -f bench.awk built > $NIGHTBENCH_RESULTS"
[workers.local]
device = "cpu"
[alerts]
to = "team@example.com"
smtp_host = "127.0.0.1"
smtp_port = {port}
smtp_security = "none"
"""
# It reports the times that its commit declares, with a little noise.
BENCH = r"""
BEGIN { srand(seed) }
$2 == "incorrect" { printf "{\"case\": \"%s\", \"status\": \"incorrect\"}\n", $1; next }
{ printf "{\"case\": \"%s\", \"value\": %f}\n", $1, $2 * (1 + rand() / 1000) }
"""


class MailServer:
    """In a process of its own. It stops the process named in `victim` before it answers."""

    def __init__(self, folder: Path) -> None:
        self.inbox, self.victim = folder / "inbox", folder / "victim"
        self.inbox.mkdir()
        self.port = free_port()

    async def handle_DATA(self, server, session, envelope) -> str:
        (self.inbox / str(time.time_ns())).write_bytes(envelope.content)
        if self.victim.exists():
            os.kill(int(self.victim.read_text()), signal.SIGSTOP)
            self.victim.unlink()
        return "250 OK"

    @contextmanager
    def running(self) -> Iterator[None]:
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            ours.close()
            Controller(self, hostname="127.0.0.1", port=self.port).start()
            theirs.send(b".")
            theirs.recv(1)  # until the parent has gone
            os._exit(0)
        theirs.close()
        with ours:
            ours.recv(1)
            yield
        os.waitpid(pid, 0)

    def take(self) -> list[EmailMessage]:
        """What has arrived since the last call, oldest first."""
        messages = []
        for path in sorted(self.inbox.iterdir()):
            messages.append(
                email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
            )
            path.unlink()
        return messages


def cli(*arguments: str) -> int:
    sys.argv = ["nightbench", *arguments]
    try:
        nightbench.cli.main()
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


class Scene:
    """A project in the current folder, with a slowdown that no night has measured yet."""

    def __init__(self, home: Home, mail: MailServer) -> None:
        self.home, self.mail = home, mail
        os.environ["NIGHTBENCH_HOME"] = str(home.root)
        os.environ["NIGHTBENCH_LOCKS"] = str(Path("locks").resolve())
        self._write_files()
        self._make_history()
        self.commit("Tidy up", add="incorrect", mul=20)
        self.culprit = self.commit("Slow mul down", add="incorrect", mul=40)
        self.git("tag", "v2")
        shutil.copytree(home.root, "prepared")
        self.stored, self.rows = self.stored_files(), self.stored_rows()

    def restore(self) -> None:
        shutil.rmtree(self.home.root)
        shutil.copytree("prepared", self.home.root)

    def _write_files(self) -> None:
        Path("nightbench.toml").write_text(CONFIG.format(port=self.mail.port))
        for name in ("old", "new"):
            rows = (f"{name},{n + 1:040x},2026-01-{n + 1:02},5,us\n" for n in range(IMPORTED_ROWS))
            Path(f"{name}.csv").write_text("case,commit,timestamp,value,unit\n" + "".join(rows))
        Path("lib").mkdir()
        Path("lib/bench.awk").write_text(BENCH)
        self.git("init", "--quiet", "--initial-branch=main")

    def _make_history(self) -> None:
        """In this process, so that each fork has everything imported."""
        assert cli("import", "old.csv") == 0
        for night in range(6):
            self.commit(f"Change {night}", add=10, mul=20)
            assert cli("run", "--no-report") == 0
        self.commit("Break add", add="incorrect", mul=20)
        assert cli("run") == 1
        [(incident,)] = self.sql("SELECT id FROM incidents")
        assert cli("incidents", "accept", incident, "--reason", "Known") == 0
        assert len(self.mail.take()) == 1

    def git(self, *arguments: str) -> str:
        identity = ["-c", "user.name=Example", "-c", "user.email=example@example.com"]
        return subprocess.check_output(["git", "-C", "lib", *identity, *arguments], text=True)

    def commit(self, subject: str, **times: object) -> str:
        Path("lib/times").write_text("".join(f"{case} {t}\n" for case, t in times.items()))
        Path("lib/notes").write_text(subject)
        self.git("add", ".")
        self.git("commit", "--quiet", "--message", subject)
        return self.git("rev-parse", "HEAD").strip()

    def sql(self, query: str) -> list[tuple]:
        return [tuple(row.values()) for row in ask(self.home, query).to_pylist()]

    def stored_files(self) -> dict[Path, bytes]:
        paths = (path for top in (self.home.runs, self.home.imports) for path in top.rglob("*"))
        return {p: p.read_bytes() for p in paths if p.is_file() and ".writing-" not in str(p)}

    def stored_rows(self) -> set[tuple]:
        return set(
            self.sql(
                "SELECT run_id, case_name, value::TEXT FROM results UNION ALL "
                "SELECT id, state, reason FROM incidents WHERE state = 'accepted'"
            )
        )

    def check_history(self, stored: dict, rows: set, imported: bool) -> Iterator[str]:
        if not (self.stored | stored).items() <= self.stored_files().items():
            yield "lost: a stored file has changed or gone"
        if not rows <= self.stored_rows():
            yield "lost: results or triage, in the next night"
        loaded = {run_id for (run_id,) in self.sql("SELECT run_id FROM results")}
        if not {folder.name for folder in self.home.runs.iterdir()} <= loaded:
            yield "lost: a stored run was not loaded"
        [(count,)] = self.sql("SELECT count(*) FROM results WHERE case_name = 'new'")
        if count != IMPORTED_ROWS and (count or imported):
            yield f"lost: {count} of the import's {IMPORTED_ROWS} rows are there"
        active = self.sql("SELECT kind, culprit_commit FROM incidents WHERE state = 'open'")
        if active != [("slower", self.culprit)]:
            yield f"wrong: the open incidents are {active}"

    def check_emails(self, early: list[EmailMessage], late: list[EmailMessage]) -> Iterator[str]:
        if early and early[-1]["Message-ID"] in (ids := [each["Message-ID"] for each in late]):
            del late[ids.index(early[-1]["Message-ID"])]  # the server had just taken it
        messages = early + late
        notified = [word for each in messages for word in str(each[INCIDENTS_HEADER] or "").split()]
        ids = [each["Message-ID"] for each in messages]
        if len(set(notified)) < len(notified) or len(set(ids)) < len(ids):
            yield f"repeated: {[str(each['Subject']) for each in messages]}"
        slower = self.sql("SELECT id FROM incidents WHERE kind = 'slower'")
        if not any(word.startswith(incident) for word in notified for (incident,) in slower):
            yield f"lost: the alert, among {[str(each['Subject']) for each in messages]}"

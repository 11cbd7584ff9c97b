"""The tutorial's own files and commands give the output that it shows."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nightbench.cli import app
from scenes import ROOT, body, parse_email

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:this as `([^`]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", re.MULTILINE)
# What differs between two readers. The regression is a wrong result, so no timing can change more.
MASKS = {
    r"(?<=\.\d{6})\d+": "",  # the last digits of a float depend on the CPU
    r"measures with \S+": "measures with PYTHON",
    r"Measured on .*": "Measured on DEVICE",
    r"/\S*/mylib/": "FOLDER/",
    r"\d{8}T\d{6}-[0-9a-f]{6}": "NIGHT",
    r"\b[0-9a-f]{8,40}\b": "ID",
}


def masked(text):
    for pattern, name in MASKS.items():
        text = re.sub(pattern, name, text)
    return text.strip()


def output_of(command):
    program, *arguments = shlex.split(command)
    if program != "nightbench":
        return subprocess.check_output([program, *arguments], text=True)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == (1 if "Culprit" in result.stdout else 0), result.output
    return result.stdout


def the_email():
    (path,) = Path(".nightbench/outbox").glob("*.eml")
    message = parse_email(path.read_bytes())
    return f"Subject: {message['Subject']}\n\n{body(message)}"


@pytest.mark.lines
def test_the_tutorial_leads_to_the_alert_that_it_shows(tmp_path, monkeypatch):
    (folder := tmp_path / "mylib").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("nightbench.harness.devices.gpu_present", lambda: False)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Your Name")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "you@example.com")

    for name, language, text in BLOCK.findall(PAGE):
        if name:
            Path(name).write_text(text)
        elif language == "console":
            for command, shown in COMMAND.findall(text):
                assert masked(output_of(command)) == masked(shown), command
        elif language == "email":
            assert masked(the_email()) == masked(text)

    culprit = output_of("git rev-parse HEAD~1").strip()
    assert f"Culprit: {culprit}" in the_email()

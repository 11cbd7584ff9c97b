"""Which of a night's steps have failed and why, so that the email can name the cause."""

from collections.abc import Mapping
from pathlib import Path

from nightbench.home import Home, load, save


def _path(home: Home, night_id: str) -> Path:
    return home.night(night_id) / "problems.json"


def write_problems(home: Home, night_id: str, causes: Mapping[str, str]) -> None:
    save(_path(home, night_id), sorted(causes.items()), list[tuple[str, str]])


def problems(home: Home, night_id: str) -> dict[str, str]:
    path = _path(home, night_id)
    return dict(load(path, list[tuple[str, str]])) if path.exists() else {}

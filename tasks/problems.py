"""Notes that a failed step leaves for the steps after it, so that the email can name the cause."""

from nightbench.home import Home, write_whole


def note_problem(home: Home, night_id: str, step: str, cause: str) -> None:
    write_whole(home.night(night_id) / "problems" / f"{step}.txt", cause.encode())


def clear_problem(home: Home, night_id: str, step: str) -> None:
    (home.night(night_id) / "problems" / f"{step}.txt").unlink(missing_ok=True)


def problems(home: Home, night_id: str) -> dict[str, str]:
    notes = sorted((home.night(night_id) / "problems").glob("*.txt"))
    return {note.stem: note.read_text(encoding="utf-8") for note in notes}

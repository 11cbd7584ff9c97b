"""Make a git repository of this example, where one commit slows a kernel and one breaks another.

Prints each commit's sha and subject, oldest first.
"""

import argparse
import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

FILES = [".gitignore", "Makefile", "harness.cu", "kernel.cu", "kernel.h"]

# A subject, a file, and the text to replace in it.
EDITS = [
    (
        "Say that the buffers may not overlap",
        "kernel.h",
        "// Matrices are row-major.",
        "// Matrices are row-major and may not overlap.",
    ),
    ("Turn on host compiler warnings", "Makefile", "-O3", "-O3 -Xcompiler -Wall"),
    (
        "Describe the softmax passes",
        "kernel.cu",
        "// One warp for each row.",
        "// One warp for each row, in three passes: maximum, sum, quotient.",
    ),
    (
        # Slows transpose: a column of the tile now lies in one bank of shared memory.
        "Trim the transpose tile's shared memory",
        "kernel.cu",
        "tile[TILE][TILE + 1];  // The spare column avoids bank conflicts.",
        "tile[TILE][TILE];",
    ),
    ("Keep line numbers for the profiler", "Makefile", "-std=c++17", "-std=c++17 -lineinfo"),
    (
        # Breaks softmax: the last step is lost, so each sum covers half of its row.
        "Shorten the warp sum",
        "kernel.cu",
        "step > 0; step /= 2) {\n    value +=",
        "step > 1; step /= 2) {\n    value +=",
    ),
    ("Ignore profiler reports", ".gitignore", "/bench\n", "/bench\n*.ncu-rep\n"),
]


def git(repository: Path, *arguments: str, **variables: str) -> str:
    # Without the user's settings, which may sign commits, run hooks or name another repository.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", **variables}
    identity = ["-c", "user.name=Example", "-c", "user.email=example@example.com"]
    command = ["git", "-C", str(repository), *identity, *arguments]
    return subprocess.check_output(command, env=environment, text=True).strip()


def commit(repository: Path, subject: str, days_ago: int) -> None:
    date = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat(timespec="seconds")
    git(repository, "add", *FILES)
    git(repository, "commit", "-m", subject, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    print(git(repository, "rev-parse", "HEAD"), subject)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", metavar="DIR", type=Path, help="a new or empty folder")
    repository: Path = parser.parse_args().repository
    if repository.exists() and (not repository.is_dir() or any(repository.iterdir())):
        parser.error(f"{repository} is not an empty folder")

    repository.mkdir(parents=True, exist_ok=True)
    git(repository, "init", "--initial-branch=main")
    for name in FILES:
        shutil.copyfile(Path(__file__).with_name(name), repository / name)
    commit(repository, "Add transpose and softmax kernels", days_ago=len(EDITS))
    for done, (subject, name, old, new) in enumerate(EDITS, start=1):
        text = (repository / name).read_text()
        if text.count(old) != 1:
            parser.error(f"{name} must hold {old!r} exactly once")
        (repository / name).write_text(text.replace(old, new))
        commit(repository, subject, days_ago=len(EDITS) - done)


if __name__ == "__main__":
    main()

"""What runs in a child process while something goes wrong around it."""

import os
import resource
import signal
import sys
from pathlib import Path

from nightbench.records import NightbenchError
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.parsing.source import Options
from nightbench.warehouse.upgrade import steps, upgrade

WATCHED = ("store.py", "importing.py", "loader.py", "state.py", "home.py")


def import_and_die(home, path, at_line, counted):
    die_in(WATCHED, at_line, counted)
    import_paths(home, [path], Options())


def upgrade_and_die(home, at_line, counted):
    watched = map(str, Path(steps.__file__).parent.glob("*.py"))
    die_in((*watched, "store.py", "state.py"), at_line, counted)
    upgrade(home)


def die_in(files, at_line, counted):
    """Be killed at the given step through the code of these files, and count the steps."""

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(files):
            return None
        counted.value += event == "line"
        if counted.value == at_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)


def import_with_room(home, path, size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    try:
        import_paths(home, [path], Options())
    except (NightbenchError, OSError):
        sys.exit(2)

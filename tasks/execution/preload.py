"""Imports Great Expectations in a thread while the suites run, since that takes seconds."""

import threading
from contextlib import suppress


def _import() -> None:
    with suppress(Exception):  # The load stage meets it again, and reports it.
        from nightbench.checks import quality

        quality.prepare()


_thread = threading.Thread(target=_import, daemon=True)


def start() -> None:
    if _thread.ident is None:
        _thread.start()


def wait() -> None:
    if _thread.is_alive():
        _thread.join()

"""A test is a case whose backend is `tests`. docs/tests.md says how its outcome is stored."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

TESTS = "tests"
# In pins, the key of the commit whose test files replace the measured commit's own.
TESTS_PIN = "@tests"
# How the reason of a test that did not pass starts, unless it has a `Cause`.
FAILED, SKIPPED, EXPECTED_TO_FAIL = "failed", "skipped", "expected to fail"
# How a suite fails of which no file can be imported.
CANNOT_IMPORT = "cannot import"
# In a run's environment, the key of compute-sanitizer's first report.
SANITIZER = "compute-sanitizer"
# After these, every later call to the GPU fails until the process ends.
DEVICE_FAULT = re.compile(
    r"illegal (memory access|instruction)|misaligned address|device-side assert"
    r"|unspecified launch failure|CUDA_ERROR_(ILLEGAL_|MISALIGNED|LAUNCH_FAILED|ASSERT)"
)

_TEST_FOLDER = re.compile(r"(\w+[_-])?(unit)?tests?([_-]\w+)?")
_TEST_FILE = re.compile(r"(test_.*|.*_test|tests?|conftest)\.py")


def is_test_file(path: PurePosixPath) -> bool:
    """By convention. A folder of tests holds their helpers and data too."""
    return bool(_TEST_FILE.fullmatch(path.name)) or any(
        map(_TEST_FOLDER.fullmatch, path.parent.parts)
    )


def file_of(test: str) -> str:
    """Of a name as pytest gives it."""
    return test.partition("::")[0]


def function_of(test: str) -> str:
    """Its name without its parameters."""
    return test.partition("[")[0]


def holders_of(test: str) -> Iterator[str]:
    """The class, file and folders that hold it, the nearest first.

    One of them has a result of its own if it could not be collected, or was skipped as a whole.
    """
    name = function_of(test)
    ends = [found.start() for found in re.finditer("::|/", name)]
    if name != test:
        yield name
    yield from (name[:end] for end in reversed(ends))

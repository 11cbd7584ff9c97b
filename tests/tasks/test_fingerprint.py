"""An upgrade does not report a suite as changed. Release 0.2.0 computed these digests."""

import tomllib

import pytest

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records.runs import SUITE_SETTINGS
from nightbench.tasks.execution import suite_runner
from scenes import CONFIG

SCHEDULING = {"workers": "local", "timeout_s": 5}
TIMED = {"clocks": "WALL", "caches": ["hot", "cold"], "case_timeout_s": 9, "parallel_setup": 2}
PINNED = {"path": "bench", "repository": "main", "ref": "v1"}
KERNELS = {"path": "problems", "solutions": "ours"}
LABELS = {"model": "m", "variant": "v", "precision": "BF16"}
LIMITS = {"levels": [1, 2], "memory_gb": 8, "strong_baseline": True, "model_cache": "models"}
SUITES = [
    ("nn", {}, "de7b57aaaa558732"),
    ("nn", TIMED | {"cases": "gelu*", "backends": "jax", "dtypes": "F16"}, "0fa9b5cc7997ab60"),
    ("python", {"path": "cases.py"}, "3465c58cb9b4054b"),
    ("python", TIMED | PINNED | {"backends": ["numpy"]}, "729033e97f37c921"),
    ("script", {"command": "python a.py", "pin": True}, "a23eb4bc812d9524"),
    ("script", TIMED | PINNED | {"command": "python a.py"}, "be95bdbb18ebd4e7"),
    ("pytest", {"path": "bench", "pin": False}, "ca0b0b9bce17723a"),
    ("pytest", TIMED | PINNED | {"arguments": "-x"}, "534b2d20014d27ab"),
    ("asv", {"path": "bench"}, "e4f31b9b935264ee"),
    ("asv", TIMED | PINNED | {"backend": "conda"}, "e2df64cc08c0c24b"),
    ("command", {"command": "make"}, "82e3d2d1125a3808"),
    ("command", {"command": "make", "repository": "main", "cases": ["a"]}, "48bd22268202188b"),
    ("kernelbench", KERNELS | {"memory_gb": 64, "case_timeout_s": 9}, "eefccbd1307a3214"),
    ("kernelbench", KERNELS | PINNED | LABELS | LIMITS, "7d21d568ea6f4624"),
]


@pytest.mark.parametrize(("kind", "keys", "digest"), SUITES)
def test_the_same_settings_keep_their_digest(tmp_path, monkeypatch, kind, keys, digest):
    suites = {"x": {"kind": kind} | SCHEDULING | keys}
    config = Config.model_validate(tomllib.loads(CONFIG) | {"suites": suites})
    monkeypatch.setattr(type(suite_runner.kind_of(config.suites["x"])), "file_digests", no_files)
    runner = suite_runner.SuiteRunner(config, Home(tmp_path), None, "local")
    assert runner.fingerprint("x")[f"{SUITE_SETTINGS}[suites.x]"] == digest


def no_files(kind, context):
    return {}

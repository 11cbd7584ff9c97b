"""The facts that a file states about its set-up. Two set-ups' results are not comparable.

A host's name is not among them, since CI gives each job a new one. Nor are the versions of drivers
and libraries, which change in the course of one history and may explain a change point.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nightbench.records.private import is_secret, without_secrets
from nightbench.records.results import UNKNOWN

# The further columns of a history file that describe a set-up.
COLUMNS = ("gpu", "gpu_name", "cpu_model", "hardware", "machine", "arch", "os", "platform", "setup")
# By format, the keys of a run's environment.
KEYS = {
    "asv": ("host", "cpu", "arch", "gpu"),
    "github-action-benchmark": ("repository", "tool"),
    "google-benchmark": ("num_cpus", "caches", "library_build_type", "gpu", "gpu_name", "device"),
    "history": COLUMNS,
    "llama-bench": (
        "cpu",
        "gpu",
        "backends",
        "n_threads",
        "n_batch",
        "n_ubatch",
        "type_k",
        "type_v",
    ),
    "nvbench": ("gpu", "sm_version", "ecc_state"),
    "pyperf": ("cpu", "python"),
    "pytest-benchmark": ("cpu", "arch", "os", "python_implementation", "python"),
}
USUAL_KEYS = ("gpu", "cpu")
# What Google Benchmark adds to a context by itself, beside the keys above.
GOOGLE_CONTEXT = ("cpu_scaling_enabled", "aslr_enabled")

# The last word of a key that says when, where or at which version a run was made.
PER_RUN_KEY = re.compile(
    r"(.*[\W_])?(version|ver|commit|sha|hash|rev|revision|ref|branch|tag|release|image|pr"
    r"|cuda|rocm|driver|torch|pytorch|vllm|date|time|timestamp|at|day|night|nightly"
    r"|id|uuid|number|index|run|job|build|pipeline|attempt|iteration|repeat|trial|seed"
    r"|host|hostname|node|pod|runner|user|author|ip|port|url|path|dir|file"
    r"|note|notes|comment|description|message)([\W_]name)?",
    re.IGNORECASE,
)
# A commit's hash, but no GPU such as ada6000.
HASH = r"(?![a-f]+\d+(?![a-z\d]))(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,}"
# A date, a hash, a version or an address, under any key.
PER_RUN_VALUE = re.compile(rf"20\d\d-?[01]\d-?[0-3]\d|\b{HASH}\b|\d+\.\d+\.\d+|^v\d+\.\d|://")


@dataclass(frozen=True)
class Setup:
    facts: frozenset[tuple[str, str]] = frozenset()
    # Whether it lists every setting that was given, so that to lack one is a difference too.
    is_complete: bool = False


def is_setting(key: str, value: str) -> bool:
    """Whether a user's own metadata tells set-ups apart, as tp=2 does, and version=0.9 does not."""
    is_private = is_secret(key, value) or without_secrets(value) != value
    return not (is_private or PER_RUN_KEY.fullmatch(key) or PER_RUN_VALUE.search(value))


def setup_of(format_name: str, environment: Mapping[str, str]) -> Setup:
    if format_name in ("vllm", "sglang"):
        return Setup(frozenset(environment.items()), is_complete=bool(environment))
    facts = {key: environment.get(key, "") for key in KEYS.get(format_name, USUAL_KEYS)}
    if format_name == "google-benchmark":
        custom = (fact for fact in environment.items() if fact[0] not in GOOGLE_CONTEXT)
        facts |= {key: value for key, value in custom if is_setting(key, value)}
    if format_name == "pytest-benchmark":
        facts["os"] = facts["os"].partition(" ")[0]
    if format_name in ("pytest-benchmark", "pyperf"):
        # As in the folders that pytest-benchmark saves to: a patch release is the same set-up.
        facts["python"] = ".".join(facts["python"].split(".")[:2])
    return Setup(frozenset(fact for fact in facts.items() if fact[1] not in ("", UNKNOWN)))


def differences(ours: Setup, theirs: Setup) -> list[str]:
    """The facts in which `ours` contradicts `theirs`, such as "tp 2" or "no quantization"."""
    given, stated = dict(ours.facts), dict(theirs.facts)
    is_complete = ours.is_complete and theirs.is_complete
    keys = given.keys() | stated.keys() if is_complete else given.keys() & stated.keys()
    return [
        f"{key} {given[key]}" if key in given else f"no {key}"
        for key in sorted(keys)
        if given.get(key) != stated.get(key)
    ]

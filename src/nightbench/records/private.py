"""What a case's name and parameters must not hold: secrets, and paths that differ in each run."""

import os
import re
import tempfile
from collections.abc import Mapping
from functools import cache

from nightbench.records.job import TREE_VARIABLE

HIDDEN, TEMPORARY = "<hidden>", "<tmp>"
# The name of a variable, a field or an option that holds a secret.
SECRET_KEY = (
    r"(?:\w*[_-])?(?:token|secret|passw(?:or)?d|pwd|passphrase|credentials?|auth|authorization"
    r"|cookie|dsn|(?:api|access|secret|private|license|auth|wandb|openai|hf)[_-]?(?:key|token))"
)
# A tokenizer's special tokens, and what is done for each token, are no secrets.
_PLAIN_KEY = re.compile(r"(\w*_)?(bos|eos|pad|unk|sep|cls|mask|stop|start|end|per)_token", re.I)
_SECRET_KEY = re.compile(SECRET_KEY, re.I)
# The forms in which services issue keys, and the login in a URL.
_SECRET = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{32,}|gh[opsur]_[A-Za-z0-9]{30,}"
    r"|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)|(?<=://)[^\s/@:]*:[^\s/@]+(?=@)"
    r"|(?<=Bearer )[\w.~+/-]{16,}"
)
# A shorter text, as in token=next, is more likely a setting.
LEAST_SECRET = 8
# Within a text, only a value that has both digits and letters counts.
_ASSIGNED = re.compile(
    rf"""\b({SECRET_KEY})(['"]?(?:=|: )['"]?)(?=[\w.+/-]*\d)(?=[\w.+/-]*[a-z])[\w.+/-]{{8,}}""",
    re.I,
)


def is_secret(key: str, value: object) -> bool:
    """Whether its name says that it is one."""
    is_named_so = _SECRET_KEY.fullmatch(key) and not _PLAIN_KEY.fullmatch(key)
    return bool(is_named_so) and isinstance(value, str | bytes) and len(value) >= LEAST_SECRET


def without_secrets(text: str, named: Mapping[str, object] | None = None) -> str:
    """`named` are values that the text may have been made from."""
    values = (value for key, value in (named or {}).items() if is_secret(key, value))
    given = (repr(each)[2:-1] if isinstance(each, bytes) else str(each) for each in values)
    for secret in (*given, *_secrets_of_the_environment()):
        text = text.replace(secret, HIDDEN)
    text = _ASSIGNED.sub(lambda m: m[1] + m[2] + HIDDEN if is_secret(m[1], m[0]) else m[0], text)
    return _SECRET.sub(HIDDEN, text)


def public(text: str) -> str:
    """Without secrets, with paths in a measured commit from its root, and no temporary names."""
    for pattern, replacement in _paths():
        text = pattern.sub(replacement, text)
    return without_secrets(text)


@cache
def _secrets_of_the_environment() -> list[str]:
    # PWD is the shell's working directory, not a password.
    return [value for key, value in os.environ.items() if key != "PWD" and is_secret(key, value)]


@cache
def _paths() -> list[tuple[re.Pattern[str], str]]:
    trees = [v for k, v in os.environ.items() if k.startswith(TREE_VARIABLE) and v]
    folder = re.escape(tempfile.gettempdir())
    return [
        *((re.compile(f"{re.escape(tree)}(/|\\b)"), "") for tree in sorted(trees, reverse=True)),
        # As tempfile and pytest name what they make.
        (re.compile(rf"{folder}/(pytest-of-\w+/pytest-\d+|[\w.-]*?[a-z0-9_]{{8}}\b)"), TEMPORARY),
        (re.compile(r"\btmp(?=[a-z_]*\d)[a-z0-9_]{8}\b"), TEMPORARY),
    ]

"""Running git, and keeping a repository's login out of all that git shows or stores."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from urllib.parse import unquote

from nightbench.records import NightbenchError, PermanentError
from nightbench.tasks.execution.process import supervised

GIT_TIMEOUT_S = 3600
ERROR_LINES = 4
# Git takes a whole first paragraph for the subject, however long.
MAX_TEXT = 1000
# Set inside a git hook, these would point our commands at the user's own repository.
INHERITED_LOCATION = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE"),
    *("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"),
)
# An ssh URL's user is part of its address, and no secret.
SCHEME = r"(?!(?:git\+)?ssh:|file:)[a-z][a-z0-9+.-]*://"
HOST = r"(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[0-9a-f:]+\])(?::\d+)?"
# A token may hold / and @, and a path may hold @. So a login is all that stands before the host.
LOGIN = re.compile(rf"({SCHEME})(?!{HOST}/)(.*?)@({HOST}/.*|[^@]*)", re.IGNORECASE | re.DOTALL)
# A credential helper. printf is built into the shell, so no command line holds the login.
HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$LOGIN_USER" "$LOGIN_PASSWORD"; }; f"""


class GitError(NightbenchError):
    pass


class NoSuchRef(GitError, PermanentError):
    pass


@dataclass(frozen=True)
class Login:
    """It goes by environment to a credential helper, so git never has it in a URL to print."""

    site: str
    user: str = field(repr=False)
    password: str = field(repr=False)

    @property
    def settings(self) -> list[str]:
        section = f"credential.{self.site}"
        # An empty value drops the user's own helpers, which would store the password.
        first = [f"{section}.helper", ""] if self.password else [f"{section}.username", self.user]
        return [*first, f"{section}.helper", HELPER]


def split_login(url: str) -> tuple[str, Login | None]:
    """The URL without its login, and the login."""
    if not (found := LOGIN.fullmatch(url)):
        return url, None
    scheme, login, rest = found.groups()
    return scheme + rest, _login(scheme, login, rest)


def expand_url(template: str) -> tuple[str, Login | None]:
    """As `split_login`, with each ${NAME} read from the environment."""
    names = Template(template).get_identifiers()
    if unset := [name for name in names if name not in os.environ]:
        raise NightbenchError(f"the repository's URL uses ${unset[0]}, which is not set")
    # A secret that was read from a file often ends in a newline.
    values = {name: os.environ[name].strip() for name in names}
    # Split first where that can be done, so that no character of a token can move the split.
    found = LOGIN.fullmatch(template.strip())
    if not found or ("/" in found[2] and "$" in found[2].partition("/")[0]):
        return split_login(Template(template.strip()).safe_substitute(values))
    scheme, login, rest = (Template(part).safe_substitute(values) for part in found.groups())
    return scheme + rest, _login(scheme, login, rest)


def _login(scheme: str, login: str, rest: str) -> Login:
    user, _, password = (unquote(part.strip()) for part in login.partition(":"))
    if re.search(r"[\r\n\0]", user + password):
        raise NightbenchError(f"the login for {scheme}{rest} holds a line break: correct it")
    return Login(scheme + rest.partition("/")[0], user, password)


def is_local(url: str) -> bool:
    return url.startswith("file://") or ":" not in url.split("/")[0]


def git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    settings: Iterable[str] = (),
    login: Login | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """The output, as text that can be stored. `settings` are key, value, key, value."""
    output = git_bytes(folder, *arguments, stdin=stdin, settings=settings, login=login, env=env)
    return output.strip().decode(errors="replace")


def git_bytes(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    settings: Iterable[str] = (),
    login: Login | None = None,
    env: Mapping[str, str] | None = None,
) -> bytes:
    inherited = {key: value for key, value in os.environ.items() if key not in INHERITED_LOCATION}
    # With optional locks, even `git status` writes the index.
    fixed = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    env = {**inherited, **fixed, **(env or {})}
    if login:
        env |= {"LOGIN_USER": login.user, "LOGIN_PASSWORD": login.password}
    pairs = iter([*settings, *(login.settings if login else ())])
    for key, value in zip(pairs, pairs, strict=True):
        n = int(env.get("GIT_CONFIG_COUNT", 0))
        env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
        env["GIT_CONFIG_COUNT"] = str(n + 1)
    name = next((f"git {word}" for word in arguments if not word.startswith("-")), "git")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        with supervised(["git", "-C", folder, *arguments], env=env, **pipes) as process:
            output, errors = process.communicate(os.fsencode(stdin), GIT_TIMEOUT_S)
    except FileNotFoundError:
        raise NightbenchError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"{name} did not finish in {GIT_TIMEOUT_S} s") from None
    if process.returncode:
        raise GitError(_cause(errors.decode(errors="replace")) or f"{name} failed")
    return output


def entries(output: bytes) -> list[str]:
    """Of a listing that git wrote with -z. Paths need not be UTF-8."""
    return os.fsdecode(output).split("\0")[:-1]


def one_line(text: str) -> str:
    """Git allows line breaks and terminal escapes in a name or a subject."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text[:MAX_TEXT]).strip()


def shown(name: str) -> str:
    """A path, URL or ref need not be UTF-8, and a message must be."""
    return one_line(os.fsencode(name).decode(errors="replace"))


def _cause(errors: str) -> str:
    """Up to git's first fatal line: what ssh or the server said comes before it."""
    lines = [line.strip() for line in errors.splitlines() if line.strip()]
    last = next((n for n, line in enumerate(lines) if line.startswith("fatal:")), len(lines))
    cause = "\n".join(line.removeprefix("fatal: ") for line in lines[: last + 1][-ERROR_LINES:])
    return re.sub(r"(https?://)[^/\s]*@", r"\1", cause)  # the user's git config may add a login

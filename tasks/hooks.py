"""Posting to a Slack-style webhook and to GitHub, with the waits that their docs ask for."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import requests

from nightbench.records import FORMAT_VERSION

TIMEOUT_S = (10, 30)  # to connect, and to answer
TRIES = 4
FIRST_WAIT_S = 1
# GitHub asks for a minute after a rate limit that names no wait. The outbox sits out longer ones.
LONGEST_WAIT_S = 60
GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


@dataclass(frozen=True, kw_only=True)
class Post:
    """As it waits in the outbox. It holds no secret: a webhook's address is one."""

    to: Literal["webhook", "github"]
    body: Mapping[str, Any]
    url: str = ""
    format_version: int = FORMAT_VERSION


class Undelivered(Exception):
    def __init__(self, cause: str, for_good: bool = False) -> None:
        super().__init__(cause)
        self.for_good = for_good


def send(url: str, body: Mapping[str, Any], headers: Mapping[str, str]) -> None:
    for attempt in range(1, TRIES + 1):
        wait: float = FIRST_WAIT_S * 2 ** (attempt - 1)
        try:
            answer = requests.post(
                url, json=body, headers=headers, timeout=TIMEOUT_S, allow_redirects=False
            )
        except requests.RequestException as error:
            cause = type(error).__name__  # its text would show the address
        else:
            if answer.status_code < 300:
                return
            cause = f"HTTP {answer.status_code} {answer.text[:200]}"
            asked = _asked_wait(answer)
            if asked is None and answer.status_code < 500:
                # A login can be mended, and the message then go. Anything else would fail again.
                raise Undelivered(cause, for_good=answer.status_code not in (401, 403))
            wait = max(wait, asked or 0)
        if attempt == TRIES or wait > LONGEST_WAIT_S:
            raise Undelivered(cause)
        time.sleep(wait)


def _asked_wait(answer: requests.Response) -> float | None:
    """None unless this is a rate limit."""
    headers = answer.headers
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and headers.get("x-ratelimit-reset", "").isdigit()
    ):
        return int(headers["x-ratelimit-reset"]) - time.time()
    limited = answer.status_code == 429 or "rate limit" in answer.text.lower()
    return LONGEST_WAIT_S if limited else None

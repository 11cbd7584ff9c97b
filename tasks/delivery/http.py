"""Posting to a Slack-style webhook and to GitHub, with the waits that their docs ask for."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_auth_from_url
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import MaxRetryError

from nightbench.records import FORMAT_VERSION

TIMEOUT_S = (10, 30)  # to connect, and to answer
TRIES = 4
FIRST_WAIT_S = 1
# GitHub asks for a minute after a rate limit that names no wait. A message that would have to
# wait longer stays in the outbox.
LONGEST_WAIT_S = 60
# After these, the same request is sent to the new address, as for a renamed repository.
REDIRECTS = (301, 302, 307, 308)
MAX_REDIRECTS = 5
GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


@dataclass(frozen=True, kw_only=True)
class Post:
    """A request, as stored in the outbox. It omits a webhook's address, which is a secret."""

    to: Literal["webhook", "github"]
    body: Mapping[str, Any]
    url: str = ""
    project: str | None = None
    format_version: int = FORMAT_VERSION


class Undelivered(Exception):
    """The service is down, or asks for a long wait."""


class Unauthorized(Undelivered):
    """The message can be sent once the login is corrected."""


class Forbidden(Unauthorized):
    """The login is valid, but may not do this."""


class Refused(Undelivered):
    """The message would be refused again."""


class _Retry(Retry):
    """Also follows GitHub's rate-limit headers, and gives up on a wait that is too long."""

    def increment(
        self,
        method: str | None = None,
        url: str | None = None,
        response: BaseHTTPResponse | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        if response is not None:
            too_long = (_rate_limit_wait(response) or 0) > LONGEST_WAIT_S
            if too_long or not _is_temporary(response):
                raise MaxRetryError(kwargs["_pool"], url)  # urllib3 then returns the response
        return super().increment(method, url, response, *args, **kwargs)

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        asked = None if response is None else _rate_limit_wait(response)
        # urllib3's own backoff is 0 before the first retry.
        time.sleep(max(asked or 0, self.get_backoff_time(), self.backoff_factor))


RETRY = _Retry(
    total=TRIES - 1,
    backoff_factor=FIRST_WAIT_S,
    allowed_methods=["GET", "POST", "PATCH"],
    status_forcelist=range(400, 600),  # `increment` picks the temporary ones among these
    raise_on_status=False,
)


# For a request that must not be made twice, only a rate limit proves that it had no effect.
RETRY_IF_UNHEARD = RETRY.new(read=False, other=0, status_forcelist=(403, 429))


def send(
    url: str,
    body: Mapping[str, Any] | None,
    github_token: str | None = None,
    method: str = "POST",
    repeatable: bool = True,
) -> requests.Response:
    """Send `body` as JSON. Raises `Undelivered`, or a subclass, unless the service takes it."""
    try:
        with _without_urllib3_logs():
            answer = _request(
                method, url, body, github_token, RETRY if repeatable else RETRY_IF_UNHEARD
            )
    except (requests.RequestException, ValueError) as error:
        # The error's text would show the address or the token.
        raise Undelivered(type(error).__name__) from None
    if answer.status_code < 300:
        return answer
    path = urlsplit(url).path.strip("/")  # a webhook's secret, which a server may echo
    text = answer.text.replace(path, "...") if path else answer.text
    cause = f"HTTP {answer.status_code} {text[:200]}"
    if _is_temporary(answer.raw):
        raise Undelivered(cause)
    raise {401: Unauthorized, 403: Forbidden}.get(answer.status_code, Refused)(cause)


@contextmanager
def _without_urllib3_logs() -> Iterator[None]:
    """urllib3 logs the address of each retry, and a webhook's address is a secret."""
    logger = logging.getLogger("urllib3")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _request(
    method: str, url: str, body: Mapping[str, Any] | None, github_token: str | None, retry: Retry
) -> requests.Response:
    """Follows redirects itself, since requests turns a POST into a GET after 301 and 302."""
    user, password = get_auth_from_url(url)

    # Given any `auth`, requests leaves ~/.netrc alone.
    def log_in(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if not session.should_strip_auth(url, target):  # type: ignore[no-untyped-call]
            if github_token:
                request.headers["Authorization"] = f"Bearer {github_token.strip()}"
            elif user or password:
                request.prepare_auth((user, password))
        return request

    target, headers = url, GITHUB_HEADERS if github_token else {}
    with requests.Session() as session:
        session.auth = log_in
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        for _ in range(MAX_REDIRECTS + 1):
            answer = session.request(
                method, target, json=body, headers=headers, timeout=TIMEOUT_S, allow_redirects=False
            )
            if answer.status_code not in REDIRECTS or "location" not in answer.headers:
                break
            allowed = ("https", urlsplit(target).scheme)
            target = urljoin(target, answer.headers["location"])
            if urlsplit(target).scheme not in allowed:
                break
    return answer


def _is_temporary(response: BaseHTTPResponse) -> bool:
    return response.status >= 500 or _rate_limit_wait(response) is not None


def _rate_limit_wait(response: BaseHTTPResponse) -> float | None:
    """The seconds that the service asks us to wait, or None if this is not a rate limit."""
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and headers.get("x-ratelimit-reset", "").isdecimal()
    ):
        return float(headers["x-ratelimit-reset"]) - time.time()
    return LONGEST_WAIT_S if response.status == 429 else None

"""One comment on a GitHub pull request, which each comparison edits, and its commit's status."""

import itertools
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from nightbench.config import Config
from nightbench.records import NightbenchError, PermanentError
from nightbench.report.chat import status_description
from nightbench.tasks.delivery import http

log = logging.getLogger(__name__)

PER_PAGE = 100
State = Literal["pending", "success", "failure", "error"]


class NotPermitted(PermanentError):
    """The token is valid but lacks a right, as that of a fork's or Dependabot's workflow does."""


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    api: str  # the address of the API, without a final slash
    repository: str
    token: str = field(repr=False)
    # Names the status and marks the comment, so that each project has its own.
    context: str
    number: int = 0

    @classmethod
    def of(cls, config: Config, token: str | None) -> Self:
        """Not yet found. What the config leaves out comes from the variables of GitHub Actions."""
        alerts = config.alerts
        if not (repository := alerts.github_repository or os.environ.get("GITHUB_REPOSITORY")):
            raise PermanentError("to comment, set alerts.github_repository in the config")
        if not token:
            raise PermanentError("to comment, set NIGHTBENCH_GITHUB_TOKEN")
        named = "github_api" in alerts.model_fields_set
        api = alerts.github_api if named else os.environ.get("GITHUB_API_URL", alerts.github_api)
        context = f"nightbench/{config.project}/compare"
        return cls(api=api.rstrip("/"), repository=repository, token=token, context=context)

    def find(self, number: int | None, sha: str) -> Self:
        """The one of that number, or else the open one whose head is `sha`."""
        with _explained("find the pull request"):
            if number:
                found = [self._ask("GET", f"pulls/{number}")]
            else:
                listed = self._ask("GET", f"commits/{sha}/pulls?per_page={PER_PAGE}")
                found = [p for p in listed if p["state"] == "open" and p["head"]["sha"] == sha]
            if len(found) != 1:
                count = "More than one" if found else "No"
                raise PermanentError(f"{count} open pull request is at {sha[:10]}: name it by --pr")
            return replace(self, number=found[0]["number"])

    def set_status(self, sha: str, state: State, text: str, link: str | None = None) -> None:
        body = {"state": state, "context": self.context, "description": status_description(text)}
        with _explained("set the commit's status"):
            self._ask("POST", f"statuses/{sha}", body | ({"target_url": link} if link else {}))

    def publish(self, sha: str, state: State, text: str, markdown: str) -> None:
        """The status is set even if the comment fails, so that it does not stay pending."""
        link = None
        try:
            with _explained("comment on the pull request"):
                pull = self._ask("GET", f"pulls/{self.number}")
                if sha in (pull["head"]["sha"], pull.get("merge_commit_sha")):
                    link = self._comment(f"{self._marker}\n{markdown}")["html_url"]
                    log.info("Commented: %s", link)
                else:
                    log.warning(
                        "The pull request is at another commit, so its comment is left alone"
                    )
        finally:
            self.set_status(sha, state, text, link)

    @property
    def _marker(self) -> str:
        return f"<!-- {self.context} -->"

    def _comment(self, body: str) -> Any:
        # A request that got no answer may have made the comment, so look again before each try.
        for tries_left in reversed(range(http.TRIES)):
            if ours := self._our_comment():
                return self._ask("PATCH", f"issues/comments/{ours}", {"body": body})
            try:
                return self._ask("POST", f"issues/{self.number}/comments", {"body": body}, False)
            except http.Undelivered as error:
                if not tries_left or isinstance(error, http.Refused | http.Unauthorized):
                    raise
        raise AssertionError

    def _our_comment(self) -> int | None:
        """Anyone can copy the marker, so its author must be the token's too."""
        try:
            login = http.send(f"{self.api}/user", None, self.token, "GET").json()["login"]
        except http.Unauthorized:  # as for the token of an app or a workflow, which is no user
            login = None
        for page in itertools.count(1):
            path = f"issues/{self.number}/comments?per_page={PER_PAGE}&page={page}"
            for comment in (comments := self._ask("GET", path)):
                author = comment["user"] or {}
                ours = author.get("login") == login if login else author.get("type") == "Bot"
                if ours and (comment["body"] or "").startswith(self._marker):
                    return int(comment["id"])
            if len(comments) < PER_PAGE:
                break
        return None

    def _ask(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, repeatable: bool = True
    ) -> Any:
        url = f"{self.api}/repos/{self.repository}/{path}"
        return http.send(url, body, self.token, method, repeatable).json()


@contextmanager
def if_permitted() -> Iterator[None]:
    """For a caller that also gives the verdict in another way."""
    try:
        yield
    except NotPermitted as error:
        log.warning("Going on, although nightbench %s", error)


@contextmanager
def _explained(aim: str) -> Iterator[None]:
    try:
        yield
    except http.Unauthorized as error:
        rights = "The token needs to write pull requests and commit statuses."
        kind = NotPermitted if isinstance(error, http.Forbidden) else PermanentError
        raise kind(f"cannot {aim}: {error}\n{rights}") from None
    except http.Undelivered as error:
        raise NightbenchError(f"cannot {aim}: {error}") from None
    except (ValueError, KeyError, TypeError):
        raise NightbenchError(f"cannot {aim}: the answer is not that of GitHub's API") from None

"""A GitHub pull request's comment, its marked lines and its status. Each comparison edits them."""

import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from nightbench.config import Config
from nightbench.records import NightbenchError, PermanentError
from nightbench.report.chat import status_description
from nightbench.report.comparison import Mark, Summary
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

    def publish(self, sha: str, summary: Summary) -> None:
        """The status is set even if the comment fails, so that it does not stay pending."""
        link = None
        try:
            with _explained("comment on the pull request"):
                pull = self._ask("GET", f"pulls/{self.number}")
                if sha in (pull["head"]["sha"], pull.get("merge_commit_sha")):
                    link = self._comment(f"{self._marker}\n{summary.markdown}")["html_url"]
                    log.info("Commented: %s", link)
                else:
                    log.warning(
                        "The pull request is at another commit, so its comment is left alone"
                    )
                # A merge with the base may have those lines elsewhere.
                if sha == pull["head"]["sha"] and summary.state != "error":
                    self._mark(sha, summary.marks)
        finally:
            self.set_status(sha, summary.state, summary.line, link)

    @property
    def _marker(self) -> str:
        return f"<!-- {self.context} -->"

    def _comment(self, body: str) -> Any:
        # A request that got no answer may have made the comment, so look again before each try.
        for tries_left in reversed(range(http.TRIES)):
            if ours := next(self._ours("issues"), None):
                return self._ask("PATCH", f"issues/comments/{ours['id']}", {"body": body})
            try:
                return self._ask("POST", f"issues/{self.number}/comments", {"body": body}, False)
            except http.Undelivered as error:
                if not tries_left or isinstance(error, http.Refused | http.Unauthorized):
                    raise
        raise AssertionError

    def _mark(self, sha: str, marks: Sequence[Mark]) -> None:
        """Edit the marks that are there already, and delete those that no longer hold."""
        wanted = {(each.path, each.line, each.is_removed): each for each in reversed(marks)}
        for old in list(self._ours("pulls")):
            line = 0 if old.get("subject_type") == "file" else old.get("line")
            path = f"pulls/comments/{old['id']}"
            if mark := wanted.pop((old["path"], line, bool(line) and old["side"] == "LEFT"), None):
                self._ask("PATCH", path, {"body": f"{self._marker}\n{mark.markdown}"})
            else:
                http.send(f"{self.api}/repos/{self.repository}/{path}", None, self.token, "DELETE")
        for mark in wanted.values():
            body = {"body": f"{self._marker}\n{mark.markdown}", "commit_id": sha, "path": mark.path}
            side = "LEFT" if mark.is_removed else "RIGHT"
            place = {"line": mark.line, "side": side} if mark.line else {"subject_type": "file"}
            try:
                self._ask("POST", f"pulls/{self.number}/comments", body | place, False)
            except http.Refused as error:  # as it does a line that its own diff lacks
                log.warning("Could not mark %s: %s", mark.path, error)

    def _ours(self, kind: Literal["issues", "pulls"]) -> Iterator[Any]:
        """The comments on the whole pull request, or those on its lines.

        Anyone can copy the marker, so its author must be the token's too.
        """
        try:
            login = http.send(f"{self.api}/user", None, self.token, "GET").json()["login"]
        except http.Unauthorized:  # as for the token of an app or a workflow, which is no user
            login = None
        for page in itertools.count(1):
            path = f"{kind}/{self.number}/comments?per_page={PER_PAGE}&page={page}"
            for comment in (comments := self._ask("GET", path)):
                author = comment["user"] or {}
                ours = author.get("login") == login if login else author.get("type") == "Bot"
                if ours and (comment["body"] or "").startswith(self._marker):
                    yield comment
            if len(comments) < PER_PAGE:
                break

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

"""An alert in a few lines, for a chat channel and for a commit's status."""

import html
import textwrap
from collections.abc import Sequence

from nightbench.config import Config
from nightbench.records.incidents import Incident, Outcome
from nightbench.report import wording as say
from nightbench.report.explanation import leading_lines

MAX_INCIDENTS = 8
MAX_LINE = 300
MAX_DESCRIPTION = 140  # GitHub's limit


def _plain(text: str) -> str:
    """Slack reads &, < and > as markup, which could mention a whole channel."""
    text = text.encode(errors="replace").decode()
    return html.escape(textwrap.shorten(text, MAX_LINE, placeholder=" …"), quote=False)


def failure(subject: str) -> dict[str, object]:
    return {"text": _plain(subject), "mrkdwn": False}


def webhook(config: Config, subject: str, incidents: Sequence[Incident]) -> dict[str, object]:
    lines = [_plain(subject)]
    for incident in say.by_urgency(incidents)[:MAX_INCIDENTS]:
        lines.append(f"• {_plain(say.headline(incident))} [{incident.id}]")
        lines += [f"    {_plain(each.splitlines()[0])}" for each in leading_lines(incident)]
        if commit := incident.culprit:
            link = config.commit_link(commit.sha, commit.repository) or ""
            lines.append(f"    {_plain(f'{commit.subject} ({commit.author}) {link}')}")
    if len(incidents) > MAX_INCIDENTS:
        lines.append(f"and {say.plural(len(incidents) - MAX_INCIDENTS, 'more incident')}")
    return {"text": "\n".join(lines), "mrkdwn": False}


def commit_status(
    config: Config, incidents: Sequence[Incident], outcome: Outcome
) -> dict[str, str]:
    text = "; ".join(map(say.headline, say.by_urgency(incidents)))
    text = text or f"No findings in {say.plural(sum(outcome.counts.values()), 'result')}"
    return {
        "state": "failure" if incidents else "success",
        "context": f"nightbench/{config.project}",
        "description": status_description(text),
    }


def status_description(text: str) -> str:
    """GitHub refuses characters of four bytes here."""
    return "".join(c for c in text if c.isprintable() and ord(c) < 0x10000)[:MAX_DESCRIPTION]

"""The morning's email, as text and HTML."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.utils import formatdate

from nightbench.config import Alerts, Config
from nightbench.home import Home
from nightbench.records.incidents import Incident, Outcome
from nightbench.records.runs import Cause
from nightbench.report import tally, wording
from nightbench.report.addresses import patch_name
from nightbench.report.explanation import leading_patch
from nightbench.report.templating import templates

# A message stays readable, and postable, however much went wrong. Totals are always true.
MAX_INCIDENTS = 6
MAX_FINDINGS = 5
MAX_SUBJECT = 180

INCIDENTS_HEADER = "X-Nightbench-Incidents"
# All that an email has. No other is sent, whatever a stored file holds.
HEADERS = {
    *("subject", "from", "to", "cc", "date", "message-id", INCIDENTS_HEADER.lower()),
    *("mime-version", "content-type", "content-transfer-encoding"),
}
# Unlike 8bit, it gets any text through any server.
ENCODING = "quoted-printable"


def alert(
    config: Config,
    home: Home,
    night_id: str,
    incidents: Sequence[Incident],
    outcome: Outcome | None,
    problems: Mapping[str, str],
    aborted: bool = False,
) -> EmailMessage:
    alerts = wording.by_urgency(each for each in incidents if not each.is_good_news)
    good_news = wording.by_urgency(each for each in incidents if each.is_good_news)
    headlines = ["the night did not finish"] if aborted else []
    headlines += map(wording.headline, alerts)
    headlines = headlines or [f"the stage {task} failed" for task in problems]
    headlines = headlines or list(map(wording.headline, good_news))
    subject = "; ".join(headlines[:3])
    subject += f"; {len(headlines) - 3} more" if len(headlines) > 3 else ""
    context = {
        "config": config,
        "report": (config.report.url or home.report.as_uri())
        .removesuffix("index.html")
        .rstrip("/"),
        "night_id": night_id,
        "incidents": alerts,
        "good_news": good_news,
        "unsettled": tally.unsettled(outcome)[:MAX_FINDINGS] if outcome and problems else [],
        "aborted": aborted,
        "outcome": outcome,
        "problems": {
            task: cause for task, cause in problems.items() if not _repeats(cause, alerts)
        },
        "max_incidents": MAX_INCIDENTS,
        "max_findings": MAX_FINDINGS,
    }
    message = _headed(config.project, config.alerts, night_id, subject)
    authors = {each.culprit.email for each in alerts if each.culprit}
    if copies := sorted(filter(config.alerts.may_copy, authors)):
        message["Cc"] = ", ".join(copies)
    message[INCIDENTS_HEADER] = " ".join(f"{each.id}:{each.state}" for each in incidents)
    message.set_content(_render("alert.txt", context), cte=ENCODING)
    message.add_alternative(_render("alert.html", context), subtype="html", cte=ENCODING)
    for incident in filter(leading_patch, alerts[:MAX_INCIDENTS]):
        # As bytes, or its line endings would change on the way.
        patch, name = leading_patch(incident).encode(), patch_name(incident.id)
        message.add_attachment(patch, "text", "x-diff", filename=name)
    return message


def _repeats(cause: str, incidents: Sequence[Incident]) -> bool:
    """Whether one of the incidents tells of this failure of a task."""
    of_suites = [f for each in incidents for f in each.findings if f.series.whole_suite]
    if Cause.of(cause) == Cause.BUILD:
        return any(map(wording.is_broken_build, of_suites))
    return any(cause in finding.failure.detail for finding in of_suites)


def failure(project: str, alerts: Alerts, name: str, headline: str, cause: str) -> EmailMessage:
    """That nightbench itself cannot work. It takes neither a whole config nor the history."""
    message = _headed(project, alerts, name, f"{headline}: {cause}")
    context = {"headline": headline, "cause": cause}
    message.set_content(_render("failure.txt", context), cte=ENCODING)
    return message


def project_of(message: EmailMessage) -> str | None:
    """Projects may share a home folder, and each has its own recipients."""
    ids = " ".join(value for name, value in message.raw_items() if name.lower() == "message-id")
    found = re.search(r"\.([\w-]+)@nightbench>\s*$", ids)
    return found[1] if found else None


def _headed(project: str, alerts: Alerts, name: str, subject: str) -> EmailMessage:
    message = EmailMessage()
    message["Subject"] = _header_text(f"[{project}] {subject}")
    message["From"] = alerts.sender
    message["To"] = ", ".join(alerts.to) or "undisclosed-recipients:;"
    message["Date"] = formatdate()
    message["Message-ID"] = f"<{name}.{project}@nightbench>"
    return message


def _header_text(text: str) -> str:
    """One short line. `=?` would start an encoded word (RFC 2047), which can hold a line break."""
    text = "".join(each if each.isprintable() else " " for each in text)
    text = text.replace("=?", "= ?").replace("×", "x").replace("…", "...")
    return textwrap.shorten(text, MAX_SUBJECT, placeholder=" ...")


def _render(template: str, context: Mapping[str, object]) -> str:
    return templates.get_template(template).render(context).encode(errors="replace").decode()


def as_text(config: Config | None, incident: Incident, max_findings: int = MAX_FINDINGS) -> str:
    """One incident, as the email's text part has it."""
    template = templates.get_template("incident.txt")
    return template.render(
        config=config, incident=incident, max_findings=max_findings, report=None
    ).rstrip()

"""The morning's email, as text and HTML."""

import textwrap
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.utils import formatdate

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records.incidents import Incident, Outcome
from nightbench.report import wording
from nightbench.report.templating import templates

# A message stays readable, and postable, however much went wrong. Totals are always true.
MAX_INCIDENTS = 6
MAX_FINDINGS = 5
MAX_SUBJECT = 180

INCIDENTS_HEADER = "X-Nightbench-Incidents"


def alert(
    config: Config,
    home: Home,
    night_id: str,
    incidents: Sequence[Incident],
    outcome: Outcome | None,
    problems: Mapping[str, str],
) -> EmailMessage:
    """With neither an `outcome` nor a watchdog's incident, the night broke off."""
    news = wording.by_urgency(each for each in incidents if not each.is_good_news)
    good_news = wording.by_urgency(each for each in incidents if each.is_good_news)
    broke_off = not outcome and not night_id.startswith("watchdog")
    headlines = ["the night did not finish"] * broke_off + list(map(wording.headline, news))
    headlines = headlines or list(map(wording.headline, good_news))
    subject = f"[{config.project}] " + "; ".join(headlines[:3])
    subject += f"; {len(headlines) - 3} more" if len(headlines) > 3 else ""
    context = {
        "config": config,
        "report": (config.report.url or home.report.as_uri())
        .removesuffix("index.html")
        .rstrip("/"),
        "night_id": night_id,
        "incidents": news,
        "good_news": good_news,
        "broke_off": broke_off,
        "outcome": outcome,
        "problems": problems,
        "max_incidents": MAX_INCIDENTS,
        "max_findings": MAX_FINDINGS,
    }
    message = EmailMessage()
    message["Subject"] = textwrap.shorten(
        subject.replace("×", "x"), MAX_SUBJECT, placeholder=" ..."
    )
    message["From"] = config.alerts.sender
    message["To"] = ", ".join(config.alerts.to) or "undisclosed-recipients:;"
    message["Date"] = formatdate()
    message["Message-ID"] = f"<{night_id}.{config.project}@nightbench>"
    message[INCIDENTS_HEADER] = " ".join(f"{each.id}:{each.state}" for each in incidents)
    message.set_content(templates.get_template("alert.txt").render(context))
    message.add_alternative(templates.get_template("alert.html").render(context), subtype="html")
    return message


def as_text(config: Config | None, incident: Incident, max_findings: int = MAX_FINDINGS) -> str:
    """One incident, as the email's text part has it."""
    template = templates.get_template("incident.txt")
    return template.render(
        config=config, incident=incident, max_findings=max_findings, report=None
    ).rstrip()

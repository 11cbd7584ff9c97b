"""The morning's email, as text and HTML."""

import textwrap
from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.utils import formatdate

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from nightbench.config import Config
from nightbench.records.findings import Incident, Outcome
from nightbench.report import wording

# A message stays readable, and postable, however much went wrong. Totals are always true.
MAX_INCIDENTS = 8
MAX_FINDINGS = 6
MAX_SUBJECT = 180

INCIDENTS_HEADER = "X-Nightbench-Incidents"

templates = Environment(
    loader=PackageLoader("nightbench.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals["say"] = wording


def alert(
    config: Config,
    night_id: str,
    incidents: Sequence[Incident],
    outcome: Outcome | None,
    problems: Mapping[str, str],
) -> EmailMessage:
    """With no `outcome`, the night broke off before it was judged."""
    incidents = wording.by_urgency(incidents)
    headlines = [] if outcome else ["the night did not finish"]
    headlines += map(wording.headline, incidents)
    subject = f"[{config.project}] " + "; ".join(headlines[:3])
    subject += f"; {len(headlines) - 3} more" if len(headlines) > 3 else ""
    context = {
        "config": config,
        "night_id": night_id,
        "incidents": incidents,
        "outcome": outcome,
        "problems": problems,
        "max_incidents": MAX_INCIDENTS,
        "max_findings": MAX_FINDINGS,
    }
    message = EmailMessage()
    message["Subject"] = textwrap.shorten(subject, MAX_SUBJECT, placeholder=" …")
    message["From"] = config.alerts.sender
    message["To"] = ", ".join(config.alerts.to) or "undisclosed-recipients:;"
    message["Date"] = formatdate()
    message["Message-ID"] = f"<{night_id}.{config.project}@nightbench>"
    message[INCIDENTS_HEADER] = " ".join(incident.id for incident in incidents)
    message.set_content(templates.get_template("alert.txt").render(context))
    message.add_alternative(templates.get_template("alert.html").render(context), subtype="html")
    return message

"""The pages that show the state of incidents. Triage writes these again, and no others."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nightbench.artifacts import trace_path
from nightbench.home import Home
from nightbench.records.incidents import Incident
from nightbench.report import addresses
from nightbench.report.explanation import patch_of
from nightbench.report.site.overview import Section, write_overview
from nightbench.report.site.pages import Site, as_json


@dataclass(frozen=True)
class Written:
    """What those pages show beside the incidents."""

    site: Site
    sections: Sequence[Section]


def write_incident_pages(
    written: Written, home: Home, incidents: Sequence[Incident], changed: Iterable[Incident]
) -> None:
    """The lists of all `incidents`, and the own page of each that has `changed`."""
    site = written.site
    write_overview(site, written.sections, incidents)
    site.page("incidents.html", "incidents.html", incidents=incidents[::-1])
    site.data("incidents", as_json({each.id: each.state for each in incidents}))
    for incident in changed:
        page, traces = addresses.incident_page(incident.id), _copy_traces(site, home, incident)
        patches = _write_patches(site, incident)
        site.page(page, "incident.html", incident=incident, traces=traces, patches=patches)


def _write_patches(site: Site, incident: Incident) -> dict[str, str]:
    """The links to them, by the id of their finding."""
    links = {}
    for n, finding in enumerate(filter(patch_of, incident.findings)):
        links[finding.id] = f"incidents/{incident.id}-{n}.patch"
        site.write(links[finding.id], patch_of(finding))
    return links


def _copy_traces(site: Site, home: Home, incident: Incident) -> dict[str, dict[str, str]]:
    """The links to those that are not yet pruned, by the `traces` of their explanation."""
    links: dict[str, dict[str, str]] = {}
    names = {f.explanation.traces for f in incident.findings if f.explanation}
    for n, name in enumerate(sorted(filter(None, names))):
        for which in ("before", "after"):
            with suppress(FileNotFoundError):
                text = trace_path(home, name, which).read_text()
                link = f"incidents/{incident.id}-{n}.{which}.json"
                site.write(link, text)
                links.setdefault(name, {})[which] = link
    return links

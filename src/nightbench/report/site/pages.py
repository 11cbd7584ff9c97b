"""Writing the site's files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nightbench.records.runs import MAIN
from nightbench.report.addresses import run_page
from nightbench.report.templating import templates


def as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True, kw_only=True)
class Site:
    """What every page needs. It is stored, so that triage can write some pages again."""

    folder: Path
    written_at: datetime
    # By project and repository, the address of a commit's page, with {sha} in it.
    commit_urls: Mapping[str, Mapping[str, str]]
    one_machine: bool
    paged_runs: frozenset[str]
    dag_runs: Mapping[str, str]  # by night id
    has_kernels: bool
    has_tests: bool = False

    def commit_link(self, project: str, sha: str | None, repository: str = MAIN) -> str | None:
        url = self.commit_urls.get(project, {}).get(repository)
        return url.replace("{sha}", sha) if url and sha else None

    def run_link(self, run_id: str) -> str | None:
        return run_page(run_id) if run_id in self.paged_runs else None

    def write(self, path: str, text: str) -> None:
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_text(text, encoding="utf-8")

    def render(self, path: str, template: str, **context: object) -> str:
        root = "../" * path.count("/")
        return templates.get_template(f"site/{template}").render(context, site=self, root=root)

    def page(self, path: str, template: str, **context: object) -> None:
        self.write(path, self.render(path, template, **context))

    def data(self, name: str, encoded: str) -> None:
        """As a script, since a page that was opened from a file may not fetch."""
        self.write(f"data/{name}.js", f'receive("{name}",{encoded});\n')

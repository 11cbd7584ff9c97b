"""Writing the site's files."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nightbench.config import Config
from nightbench.records.runs import MAIN
from nightbench.report.addresses import run_page
from nightbench.report.templating import templates


def as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True, kw_only=True)
class Site:
    folder: Path
    config: Config | None
    written_at: datetime
    paged_runs: Collection[str]
    has_kernels: bool

    def commit_link(self, project: str, sha: str | None, repository: str = MAIN) -> str | None:
        if self.config and self.config.project == project and sha:
            return self.config.commit_link(sha, repository)
        return None

    def run_link(self, run_id: str) -> str | None:
        return run_page(run_id) if run_id in self.paged_runs else None

    def write(self, path: str, text: str) -> None:
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_text(text, encoding="utf-8")

    def page(self, path: str, template: str, **context: object) -> None:
        root = "../" * path.count("/")
        html = templates.get_template(f"site/{template}").render(context, site=self, root=root)
        self.write(path, html)

    def data(self, name: str, encoded: str) -> None:
        """As a script, since a page that was opened from a file may not fetch."""
        self.write(f"data/{name}.js", f'receive("{name}",{encoded});\n')

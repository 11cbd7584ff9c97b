"""The distributions that this Python has installed.

python -m nightbench.harness.environment.packages OUT.json
"""

import json
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

from nightbench.records.job import TREE_VARIABLE
from nightbench.records.packages import canonical


def installed() -> dict[str, str]:
    """Versions by name. What a measured commit has built in its own tree is not among them."""
    return {name: version for name, (version, _) in _found().items()}


def _found() -> dict[str, tuple[str, metadata.Distribution]]:
    trees = [value for name, value in os.environ.items() if name.startswith(TREE_VARIABLE)]
    found: dict[str, tuple[str, metadata.Distribution]] = {}
    for folder in map(Path, sys.path):
        if any(map(folder.is_relative_to, trees)):
            continue
        for path in sorted(folder.glob("*.*-info")):
            each = metadata.PathDistribution(path)
            # The folder's name has both, and parsing hundreds of METADATA files takes a second.
            name, _, version = path.stem.partition("-")
            if path.suffix != ".dist-info":
                version = each.metadata.get("Version") or ""  # type: ignore[attr-defined]
            if version:
                found.setdefault(canonical(name), (version, each))
    return found


def _from_an_index(each: metadata.Distribution) -> bool:
    installer = (each.read_text("INSTALLER") or "").strip()
    return installer != "conda" and not each.read_text("direct_url.json")


if __name__ == "__main__":
    distributions = {name: each for name, (_, each) in _found().items()}
    answer = {
        "python": platform.python_version(),
        "versions": installed(),
        "requires": {name: each.requires or [] for name, each in distributions.items()},
        "local": [name for name, each in distributions.items() if not _from_an_index(each)],
    }
    Path(sys.argv[1]).write_text(json.dumps(answer))

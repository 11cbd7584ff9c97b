"""Take uv out of its wheel on PyPI, for a Python that has no pip: fetch_uv.py TARGET."""

import hashlib
import io
import json
import platform
import re
import sys
import zipfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

INDEX = "https://pypi.org/simple/uv/"


def main(target: Path) -> None:
    listing = Request(INDEX, headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    wheels = [
        file
        for file in json.load(urlopen(listing, timeout=60))["files"]
        if f"manylinux2014_{platform.machine()}" in file["filename"] and not file.get("yanked")
    ]
    wheel = max(wheels, key=lambda file: [int(n) for n in re.findall(r"\d+", file["filename"])[:3]])
    content = urlopen(urljoin(INDEX, wheel["url"]), timeout=300).read()
    if hashlib.sha256(content).hexdigest() != wheel["hashes"]["sha256"]:
        sys.exit(f"{wheel['filename']} does not match its checksum")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        [program] = [name for name in archive.namelist() if name.endswith("/scripts/uv")]
        target.write_bytes(archive.read(program))
    target.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

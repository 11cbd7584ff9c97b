"""Reading what a suite's own program wrote, in any format that `import` knows."""

import shutil
import statistics
from dataclasses import replace
from pathlib import Path

from nightbench.home import encodable
from nightbench.records.results import MIN_SAMPLES, Header, Result, json_line


def collect(output: Path, results: Path) -> str:
    """Add the file or folder `output` to the run's results. Returns why it failed, or ""."""
    from nightbench.warehouse.importers import native, read_file, unknown_format
    from nightbench.warehouse.importing import walk
    from nightbench.warehouse.parsing.source import BadFile, Options, Source

    for path in walk(output) if output.is_dir() else [output]:
        source = Source(path, Options(), shown=path.relative_to(output.parent))
        if native.recognises(source) or not source.head.strip():
            # Copied as it is: validation keeps the good lines of a file that has bad ones.
            with path.open("rb") as written, results.open("ab") as target:
                shutil.copyfileobj(written, target)
                target.write(b"\n")
            path.unlink()
            continue
        try:
            found = read_file(source)
            if found is None and path == output:
                raise unknown_format(source)
        except BadFile as error:
            return encodable(f"invalid value: {error}")
        if found:
            _, batch = found
            headers = [Header(environment=run.environment) for run in batch.runs]
            with results.open("a", encoding="utf-8") as lines:
                lines.writelines(map(json_line, headers))
                lines.writelines(
                    json_line(_median_if_few_samples(result)) for result in batch.results()
                )
    return ""


def _median_if_few_samples(result: Result) -> Result:
    """Other tools' samples are means over many calls, so one or two still make a time."""
    if 0 < len(result.samples_us) < MIN_SAMPLES:
        return replace(result, samples_us=(), value=statistics.median(result.samples_us))
    return result

"""The harness by itself."""

from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import FINDINGS, DeviceChoice, Format, FormatOption
from nightbench.cli.output import print_rows, progress_bar


def measure(
    suite: Annotated[str, typer.Argument(help="`nn`, or a Python file or folder of cases.")],
    device: Annotated[DeviceChoice | None, typer.Option(help="Default: cuda, if present.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep the results here.")] = None,
    case: Annotated[list[str] | None, typer.Option(help="Only cases like this pattern.")] = None,
    backend: Annotated[list[str] | None, typer.Option(help="Only this backend.")] = None,
    style: FormatOption = Format.TABLE,
) -> None:
    """Measure one suite here and now, with no repository and no history."""
    import statistics
    import tempfile

    from nightbench.harness import supervisor
    from nightbench.harness.machine import gpu_present
    from nightbench.home import write_whole
    from nightbench.records.job import BUILT_IN_NN, Job
    from nightbench.records.results import Header, Result, Status

    on_gpu = gpu_present() if device is None else device == DeviceChoice.CUDA
    job = Job(
        suite=Path(suite).stem,
        source=suite if suite == BUILT_IN_NN else str(Path(suite).resolve()),
        device="cuda" if on_gpu else "cpu",
        cases=tuple(case or ()),
        backends=tuple(backend or ()),
    )
    results: list[Result] = []
    planned = 0
    with progress_bar(job.suite) as progress, tempfile.TemporaryDirectory() as scratch:

        def note(record: Header | Result) -> None:
            nonlocal planned
            if isinstance(record, Header):
                planned += len(record.planned)
            else:
                results.append(record)
            progress(len(results), planned)

        supervisor.measure(job, Path(scratch, "results"), note)
        if out:
            write_whole(out, Path(scratch, "results").read_bytes())
    print_rows(
        ["case_name", "backend", "clock", "status", "median_us", "reason"],
        [
            (r.case, r.backend, r.clock, r.status, median, r.reason)
            for r in results
            for median in [statistics.median(r.samples_us) if r.samples_us else None]
        ],
        style,
    )
    bad = (Status.INCORRECT, Status.ERROR, Status.MISSING)
    raise typer.Exit(FINDINGS if any(result.status in bad for result in results) else 0)

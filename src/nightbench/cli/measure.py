"""The `measure` command, which runs the harness without the pipeline."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightbench.cli.options import DEFAULT_CONFIG, FINDINGS, DeviceChoice, Format, FormatOption
from nightbench.cli.output import print_rows, printable, showing_progress

if TYPE_CHECKING:
    from nightbench.records.results import Result


class ClockChoice(StrEnum):
    WALL = "wall"
    DEVICE = "device"


class CacheChoice(StrEnum):
    HOT = "hot"
    COLD = "cold"


def measure(
    suite: Annotated[str, typer.Argument(help="`nn`, or a Python file or folder of cases.")],
    device: Annotated[DeviceChoice | None, typer.Option(help="Default: cuda, if present.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep the results here.")] = None,
    case: Annotated[list[str] | None, typer.Option(help="Only cases that match this.")] = None,
    backend: Annotated[list[str] | None, typer.Option(help="Only this backend.")] = None,
    clock: Annotated[list[ClockChoice] | None, typer.Option(help="Only this clock.")] = None,
    cache: Annotated[list[CacheChoice] | None, typer.Option(help="Default: hot.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="For nn: f32, f64, f16 or bf16.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The random seed for the inputs.")] = 0,
    style: FormatOption = Format.TABLE,
) -> None:
    """Measure one suite on this machine, with no repository and no history."""
    import os
    import tempfile

    from nightbench.deploy.project_python import measuring_environment
    from nightbench.harness.devices import gpu_present
    from nightbench.home import write_whole
    from nightbench.records.job import BUILT_IN_NN, Job
    from nightbench.records.results import Status
    from nightbench.tasks.commands.standalone import run_harness
    from nightbench.tasks.execution.gpu_lock import lock_visible_gpu
    from nightbench.tasks.execution.progress import PROGRESS
    from nightbench.tasks.execution.suites.nn import NnKind
    from nightbench.tasks.execution.suites.python import PythonKind
    from nightbench.tasks.measure import cases_so_far
    from nightbench.warehouse.result_file import read_results

    on_gpu = gpu_present() if device is None else device == DeviceChoice.CUDA
    job = Job(
        suite=Path(suite).stem,
        source=suite if suite == BUILT_IN_NN else str(Path(suite).resolve()),
        device="cuda" if on_gpu else "cpu",
        cases=tuple(case or ()),
        backends=tuple(backend or ()),
        clocks=tuple(each.value for each in clock or ()),
        caches=tuple(each.value for each in cache or ()),
        dtypes=tuple(dict.fromkeys(dtype or ())),
        seed=seed,
    )
    environment = measuring_environment(DEFAULT_CONFIG)
    needs = (NnKind if suite == BUILT_IN_NN else PythonKind).needs
    with (
        lock_visible_gpu(job.device),
        showing_progress(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        (file := Path(scratch, "results")).touch()
        with PROGRESS.step(lambda: f"measuring {job.suite}, {cases_so_far(file)}"):
            run_harness(environment, needs, job, file, os.environ)
        results = read_results(file).results
        if out:
            write_whole(out, file.read_bytes())
    _print_results(results, style)
    bad = (Status.INCORRECT, Status.ERROR, Status.MISSING)
    raise typer.Exit(FINDINGS if any(result.status in bad for result in results) else 0)


def _print_results(results: "list[Result]", style: Format) -> None:
    from nightbench.records.results import COUNTS
    from nightbench.report.grid import grids, median_and_iqr

    if style == Format.TABLE:
        for grid in grids(results):
            print(grid.title)
            texts = ([case, *(e and e.text for e in row)] for case, row in grid.rows.items())
            print_rows(["case", *grid.backends], texts, style)
            reasons = (f"[{n}] {reason}" for n, reason in enumerate(grid.reasons, 1))
            print(printable("\n".join(["", *grid.sampling, *reasons, ""])))
        return
    columns = ["case_name", "backend", "clock", "cache", "status", "median_us", "iqr_us"]
    extras = ["error_ratio", "peak_memory_bytes", "control_us", "tainted", "reason", "details"]
    extras += COUNTS
    rows = (
        [r.case, r.backend, r.clock, r.cache, r.status, *median_and_iqr(r)]
        + [getattr(r, name) for name in extras]
        for r in results
    )
    print_rows(columns + extras, rows, style)

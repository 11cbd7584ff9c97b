"""Commands for KernelBench problems and solutions."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import (
    DEFAULT_CONFIG,
    DEFAULT_HOME,
    FINDINGS,
    DeviceChoice,
    Format,
    FormatOption,
    HomeOption,
    open_home,
)
from nightbench.cli.output import print_rows
from nightbench.records import NightbenchError


class Precision(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


def kernelbench(
    problem: Annotated[Path, typer.Argument(help="Defines Model, get_inputs and get_init_inputs.")],
    solution: Annotated[Path, typer.Argument(help="Defines ModelNew.")],
    device: Annotated[DeviceChoice | None, typer.Option(help="Default: cuda, if present.")] = None,
    precision: Annotated[
        Precision, typer.Option(help="The dtype of weights and inputs.")
    ] = Precision.FP32,
    timeout: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="The time limit.")] = 600,
    strong_baseline: Annotated[
        bool, typer.Option("--strong-baseline", help="Also time TF32 and torch.compile.")
    ] = False,
    model_cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Hugging Face's cache, for level 4.")
    ] = None,
    style: FormatOption = Format.TABLE,
) -> None:
    """Judge one solution to one KernelBench problem. Exits 1 unless it is ok."""
    import os
    import statistics
    import tempfile
    from dataclasses import replace

    from nightbench.deploy.project_python import measuring_environment
    from nightbench.harness.devices import gpu_present
    from nightbench.records.job import INHERITED, Job, Kernels
    from nightbench.records.results import Status
    from nightbench.tasks.commands.standalone import run_harness, user_cache
    from nightbench.tasks.execution.gpu_lock import lock_visible_gpu
    from nightbench.tasks.execution.suites.kernelbench import KernelBenchKind
    from nightbench.warehouse.result_file import read_results

    for path in (problem, solution):
        if not path.is_file():
            raise NightbenchError(f"{path} is not a file")
    on_gpu = gpu_present() if device is None else device == DeviceChoice.CUDA
    kernels = Kernels(
        solutions=str(solution.resolve()),
        precision=precision.value,
        cache=str(user_cache() / "kernels"),
        strong_baseline=strong_baseline,
        model_cache=str(model_cache.resolve()) if model_cache else None,
    )
    job = Job(
        suite=problem.stem,
        source=str(problem.resolve()),
        device="cuda" if on_gpu else "cpu",
        case_timeout_s=timeout,
        kernels=kernels,
    )
    # As in a night, the solution gets none of the environment's secrets.
    env = {
        k: v
        for k, v in os.environ.items()
        if k in (*INHERITED, "PYTHONPATH", "CUDA_VISIBLE_DEVICES")
    }
    environment, needs = measuring_environment(DEFAULT_CONFIG), KernelBenchKind.needs
    with tempfile.TemporaryDirectory() as scratch:
        compiling = replace(job, kernels=replace(kernels, compile_only=True))
        run_harness(environment, needs, compiling, file := Path(scratch, "results"), env)
        if not read_results(file).results:  # which would say why it does not compile
            with lock_visible_gpu(job.device):
                run_harness(environment, needs, job, file, env)
        [result] = read_results(file).results
    details = result.details
    low, high = details["speedup_interval"] if result.speedup else (None, None)
    row = {
        "status": str(result.status),
        "speedup": result.speedup,
        "flags": "; ".join(details.get("flags", ())),
        "reason": result.reason,
        "speedup_low": low,
        "speedup_high": high,
        "median_us": statistics.median(result.samples_us) if result.samples_us else None,
        "upstream_correct": details["upstream_correct"],
        "speedup_over_best": details.get("speedup_over_best"),
        "over_roofline": details.get("over_roofline"),
    }
    print_rows(list(row), [list(row.values())], style)
    raise typer.Exit(0 if result.status == Status.OK else FINDINGS)


def scores(
    p: Annotated[float, typer.Option("--p", help="fast_p counts speed-ups above this.")] = 1,
    all_levels: Annotated[
        bool, typer.Option("--all-levels", help="One score for each model, over its levels.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
    style: FormatOption = Format.TABLE,
) -> None:
    """Print each model's latest scores by level, with our verdicts and with KernelBench's own."""
    from nightbench.warehouse.queries.kernelbench import latest_scores

    table = latest_scores(open_home(home), p, all_levels)
    print_rows(table.column_names, (list(row.values()) for row in table.to_pylist()), style)


def export_evals(
    folder: Annotated[
        Path, typer.Argument(help="Where to write eval_results.json and baseline.json.")
    ],
    level: Annotated[int, typer.Option(help="The KernelBench level.")],
    backend: Annotated[
        str | None, typer.Option(help="The model's label, if there are several.")
    ] = None,
    upstream: Annotated[
        bool, typer.Option("--upstream", help="Use KernelBench's own verdicts.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write the latest KernelBench run in the format of KernelBench's analysis scripts."""
    import json

    from nightbench.home import write_whole
    from nightbench.warehouse.queries.kernelbench import upstream_files

    for name, content in upstream_files(open_home(home), level, backend, upstream).items():
        write_whole(folder / name, json.dumps(content, indent=1).encode())
        print(f"Wrote {folder / name}.")

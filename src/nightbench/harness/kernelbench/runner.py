"""Runs a KernelBench suite: compiles in parallel, then evaluates each solution in a new process."""

import hashlib
import os
import site
import sys
import tempfile
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from nightbench.harness.devices import Device, device_named
from nightbench.harness.kernelbench.discovery import Pair, pairs
from nightbench.harness.processes.child import Child, ChildLost
from nightbench.records import NightbenchError
from nightbench.records.job import Job
from nightbench.records.least_versions import require
from nightbench.records.names import matches
from nightbench.records.results import Header, Result, Status
from nightbench.records.runs import Cause

CHILD = "nightbench.harness.kernelbench.child"
COMPILE_TIMEOUT_S = 900
# Ends the version of a problem whose reference is timed with TF32, which it once was not.
WITH_TF32 = "+tf32"
# nvcc takes some 2 GB for each of the two files of an inline extension.
CORES_PER_COMPILER = 2
# Compilers would keep these under HOME, which lasts for one solution only.
SHARED_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "PYTORCH_KERNEL_CACHE_PATH": "torch",
    "CUPY_CACHE_DIR": "cupy",
    "TILELANG_CACHE_DIR": "tilelang",
}


@dataclass(frozen=True)
class Request:
    job: Job
    pair: Pair
    blank: Result
    env: Mapping[str, str]
    compile_only: bool = False


class JudgeProcess(Child):
    """It and the solution get an empty HOME, so that no library finds the user's logins there."""

    def __init__(self, device: Device, env: Mapping[str, str]) -> None:
        self._home = tempfile.TemporaryDirectory(prefix="nightbench-", ignore_cleanup_errors=True)
        # Python finds what `pip install --user` installed through HOME, unless it is told.
        own = {"HOME": self._home.name, "PYTHONUSERBASE": site.getuserbase()}
        super().__init__(CHILD, device, {**env, **own})

    def close(self) -> None:
        super().close()
        self._home.cleanup()


def records(job: Job, header: Header) -> Generator[Header | Result, None, None]:
    """A header, then a result for each solution."""
    assert job.kernels
    if (models := job.kernels.model_cache) and not Path(models).is_dir():
        raise NightbenchError(f"the model cache {models} is not a folder")
    try:
        torch = version("torch")
    except PackageNotFoundError:
        raise NightbenchError(f"KernelBench needs torch, and {sys.executable} lacks it") from None
    require({"torch": torch})
    chosen = [p for p in pairs(Path(job.source), job.kernels) if matches(p.case, job.cases)]
    if not chosen:
        raise NightbenchError(f"no problem of suite {job.suite!r} matches {', '.join(job.cases)}")
    device = device_named(job.device)
    architecture = device.architecture()
    requests = [_request(job, pair, torch, architecture) for pair in chosen if job.owns(pair.case)]
    yield replace(
        header,
        environment={**header.environment, "torch": torch},
        planned=tuple(request.blank.cell for request in requests),
    )
    with suppress(OSError):  # torch does not make this folder, and warns if it is not there
        Path(job.kernels.cache, "torch").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // CORES_PER_COMPILER)) as pool:
        failures = list(pool.map(_prepare, requests))
    if job.kernels.compile_only:
        yield from filter(None, failures)
        return
    spare = None
    try:
        for request, failure in zip(requests, failures, strict=True):
            if failure:
                yield failure
                continue
            # The next process imports torch meanwhile, which does not affect the device clock.
            child, spare = spare or JudgeProcess(device, os.environ), None
            with closing(child):
                if device.is_gpu and request is not requests[-1]:
                    spare = JudgeProcess(device, os.environ)
                result = _ask(child, request, job.case_timeout_s)
            yield result
    finally:
        if spare:
            spare.close()


def _request(job: Job, pair: Pair, torch: str, architecture: str) -> Request:
    assert job.kernels
    on_gpu = device_named(job.device).is_gpu
    inherits_tf32 = on_gpu and job.kernels.precision == "fp32" and pair.uses_cudnn
    blank = Result(
        case=pair.case,
        backend=job.kernels.label,
        clock="device" if on_gpu else "wall",
        cache="cold" if on_gpu else "hot",
        version=pair.version + (WITH_TF32 if inherits_tf32 else ""),
        details={
            "level": pair.level,
            "problem": pair.number,
            "sample": pair.sample,
            "problem_file": pair.problem.name if pair.problem else None,
            "upstream_correct": False,
        },
    )
    content = pair.solution.read_bytes() if pair.solution else b""
    key = hashlib.sha256(content + f"{torch} {architecture}".encode()).hexdigest()[:16]
    env = {
        "TORCH_EXTENSIONS_DIR": f"{job.kernels.cache}/{key}",
        "TORCH_CUDA_ARCH_LIST": architecture,
    }
    env |= {name: f"{job.kernels.cache}/{folder}" for name, folder in SHARED_CACHES.items()}
    if models := job.kernels.model_cache:
        env |= {"HF_HUB_CACHE": models, "HF_HUB_OFFLINE": "1"}
    return Request(job, pair, blank, env)


def _prepare(request: Request) -> Result | None:
    """Compile a solution's extensions without the GPU. Returns a result only if it has failed."""
    pair, blank = request.pair, request.blank
    if pair.solution is None:
        return replace(blank, status=Status.MISSING, reason="there is no solution")
    if pair.problem is None:
        reason = f"invalid value: {pair.solution.name} is for a problem that does not exist"
        return replace(blank, status=Status.ERROR, reason=reason)
    folder = Path(request.env["TORCH_EXTENSIONS_DIR"])
    with suppress(FileNotFoundError):
        os.utime(folder)  # in use, and so not pruned
    if b"cpp_extension" not in pair.solution.read_bytes() or (folder / "compiled").exists():
        return None
    for lock in folder.glob("*/lock"):  # left by a build that was killed, and waited on for ever
        lock.unlink()
    hidden = replace(request, env={**request.env, "CUDA_VISIBLE_DEVICES": ""}, compile_only=True)
    with closing(JudgeProcess(device_named(request.job.device), os.environ)) as child:
        result = _ask(child, hidden, COMPILE_TIMEOUT_S)
    if result.status == Status.OK:
        with suppress(FileNotFoundError):
            (folder / "compiled").touch()
    # Any other failure may be due to the hidden GPU, so the evaluation decides.
    return result if Cause.of(result.reason) in (Cause.BUILD, Cause.TIMEOUT) else None


def _ask(child: Child, request: Request, timeout_s: float) -> Result:
    assert request.job.kernels
    try:
        result: Result = child.ask(request, timeout_s, request.job.kernels.memory_gb * 1e9)
    except ChildLost as lost:
        return replace(request.blank, status=Status.ERROR, reason=str(lost))
    return result

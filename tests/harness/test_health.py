"""NVML is stood in for: a test cannot make a real GPU overheat."""

import json
import os
import runpy
import sys
from types import SimpleNamespace

import pynvml
import pytest

from nightbench.harness.devices import device_named, health
from nightbench.harness.devices.cuda import nvml


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(use={}, reasons=0)

    def processes(*_):
        return [SimpleNamespace(pid=pid, smUtil=use) for pid, use in gpu.use.items()]

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetComputeRunningProcesses": processes,
        "nvmlDeviceGetGraphicsRunningProcesses": unsupported,
        "nvmlDeviceGetProcessUtilization": processes,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: gpu.reasons,
        "nvmlDeviceGetClockInfo": lambda *_: 1980,
        "nvmlDeviceGetTemperature": unsupported,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setattr(nvml, "_handle", lambda *_: gpu)
    monkeypatch.setattr(nvml, "_whole_gpu", lambda *_: gpu)
    monkeypatch.setattr(health, "PAUSE_S", 0)
    return gpu


@pytest.mark.parametrize("own_pid", [os.getpid(), 10**8], ids=["host", "container"])
def test_only_a_foreign_process_that_works_taints(gpu, own_pid):
    gpu.use[7] = 0
    watch = device_named("cuda").health()
    gpu.use[own_pid] = 100
    watch.context_created()
    assert (watch.read().taint_reason, watch.read().details["foreign_processes"]) == ("", 1)
    gpu.use[7] = 40
    assert watch.read().taint_reason == "process 7 is using the GPU"


def test_the_command_prints_what_disturbs_the_gpu(gpu, monkeypatch, capsys):
    gpu.reasons = 0x20
    monkeypatch.setattr(sys, "argv", ["disturbance", "cuda"])
    runpy.run_module("nightbench.harness.environment.disturbance", run_name="__main__")
    assert json.loads(capsys.readouterr().out)["disturbance"] == "throttled by heat"


@pytest.mark.parametrize(
    ("hot_for", "attempts", "taint_reason"), [(0, 1, ""), (1, 2, ""), (99, 3, "throttled by heat")]
)
def test_a_throttled_measurement_is_retried_a_few_times_then_kept(
    gpu, hot_for, attempts, taint_reason
):
    taken = []

    def measure():
        taken.append(len(taken))
        gpu.reasons = 0x20 if len(taken) <= hot_for else 0x4
        return taken[-1]

    watch = device_named("cuda").health()
    cool_down = watch.read

    def read():
        reading = cool_down()
        gpu.reasons = 0
        return reading

    watch.read = read
    last, reading = watch.retry_if_tainted(measure)
    assert (last + 1, reading.taint_reason) == (attempts, taint_reason)
    assert reading.details["throttle_reasons"] == ["heat" if taint_reason else "power cap"]

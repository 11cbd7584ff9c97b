import json
import subprocess
import sys

import pynvml
import pytest

from nightbench.harness.devices import gpu_present
from nightbench.harness.environment import machine


@pytest.fixture
def two_gpus(monkeypatch):
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": ["A100", "H100"].__getitem__,
        "nvmlDeviceGetUUID": ["GPU-aa-00", "GPU-bb-11"].__getitem__,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlSystemGetCudaDriverVersion": lambda: 12080,
    }.items():
        monkeypatch.setattr(pynvml, name, function)


@pytest.mark.parametrize("visible", ["1", "1,0", "GPU-bb-11", "GPU-bb"])
def test_the_first_visible_gpu_is_described(two_gpus, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    header = machine.describe("cuda")
    assert header.device == "H100"
    assert (header.environment["gpu_uuid"], header.environment["cuda"]) == ("GPU-bb-11", "12.8")


@pytest.mark.parametrize("visible", ["", "-1", "2", "GPU-cc"])
def test_a_hidden_gpu_is_not_present(two_gpus, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert not gpu_present()


def test_the_command_prints_a_header_or_exits_2(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "nightbench.harness.environment.machine"]
    header = json.loads(subprocess.check_output([*command, "cpu"]))
    assert header["device"] == header["environment"]["cpu"]
    done = subprocess.run([*command, "cuda"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "no GPU" in done.stderr

"""A worker never takes a GPU that CUDA_VISIBLE_DEVICES hides, however either names it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pynvml
import pytest

from nightbench.config import Worker
from nightbench.harness.devices import device_named, gpu_uuid
from nightbench.harness.devices.cuda import lookup
from nightbench.records import NightbenchError
from nightbench.tasks.execution import container, gpu_lock
from nightbench.tasks.execution.engine import DOCKER
from nightbench.tasks.execution.gpu_request import gpu_options
from nightbench.tasks.execution.runtime import Command, Host
from scenes import CONFIG

UUIDS = ["GPU-aa-0", "GPU-bb-1", "GPU-cc-2", "GPU-dd-3"]
MIG, OLD_MIG = "MIG-ee-4", "MIG-GPU-dd-3/1/0"
ON_GPU = CONFIG.replace('device = "cpu"', 'device = "cuda"')
UUID_FROM_CUDA = """
import ctypes, uuid
cuda, answer = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
assert cuda.cuInit(0) == cuda.cuDeviceGetUuid(answer, 0) == 0
print(f"GPU-{uuid.UUID(bytes=answer.raw)}")
"""


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """The UUIDs that NVML lists, which are also its handles."""
    listed = list(UUIDS)

    def whole_only(answer):
        def query(handle, *_):
            if handle == MIG:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
            return answer

        return query

    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "SystemGetDriverVersion": lambda: "580.1",
        "SystemGetCudaDriverVersion": lambda: 12080,
        "DeviceGetCount": listed.__len__,
        "DeviceGetHandleByIndex": listed.__getitem__,
        "DeviceGetHandleByUUID": {MIG: MIG, OLD_MIG: MIG}.__getitem__,
        "DeviceGetDeviceHandleFromMigDeviceHandle": {MIG: UUIDS[3]}.__getitem__,
        "DeviceGetIndex": listed.index,
        "DeviceGetUUID": str,
        "DeviceGetName": str,
        "DeviceGetComputeRunningProcesses": lambda _: [],
        "DeviceGetGraphicsRunningProcesses": lambda _: [],
        "DeviceGetCudaComputeCapability": whole_only((9, 0)),
        "DeviceGetCurrentClocksThrottleReasons": whole_only(0x20),
        "DeviceGetClockInfo": whole_only(1980),
        "DeviceGetTemperature": whole_only(90),
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    for index, uuid in enumerate(UUIDS):
        (folder := tmp_path / f"driver/0000:{index}a:00.0").mkdir(parents=True)
        (folder / "information").write_text(f"GPU UUID: \t {uuid}\n")
    monkeypatch.setattr(lookup, "DRIVER_GPUS", tmp_path / "driver")
    monkeypatch.setenv("NIGHTBENCH_LOCKS", str(tmp_path / "locks"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return listed


def command(project, worker, *arguments):
    log = project.path / "log"
    log.unlink(missing_ok=True)
    return Command(
        command=arguments,
        cwd=project.path,
        env={},
        folders=(),
        log=log,
        timeout_s=60,
        worker=worker,
    )


def output_on_host(project, worker, *arguments):
    step = command(project, worker, *arguments)
    Host(project.config, project.home).run(step)
    return step.log.read_text().strip()


def given_to_a_container(project, worker):
    runtime = object.__new__(container.Container)  # Its options need no engine.
    runtime.home, runtime.engine, runtime.python = project.home, DOCKER, container.PYTHON
    [gpus] = (each for each in runtime.options(command(project, worker)) if "--gpus" in each)
    return gpus.removeprefix("--gpus=device=")


def locked(tmp_path, lock):
    with lock:
        [holder] = tmp_path.glob("locks/*.holder")
    return holder.stem


@pytest.mark.parametrize(
    ("visible", "gpu", "on_host", "in_container", "lock"),
    [
        (None, "0", "0", UUIDS[0], "gpu-0"),
        (None, "GPU-cc", "GPU-cc", UUIDS[2], "gpu-2"),
        ("3", "0", "3", UUIDS[3], "gpu-3"),
        ("3", "3", "3", UUIDS[3], "gpu-3"),
        ("3", "GPU-dd-3", "GPU-dd-3", UUIDS[3], "gpu-3"),
        ("2, 03", "1", "3", UUIDS[3], "gpu-3"),
        ("1,0", "1", "1", UUIDS[1], "gpu-1"),
        ("2,-1,0", "0", "2", UUIDS[2], "gpu-2"),
        ("GPU-dd,GPU-cc-2", "0", "GPU-dd", UUIDS[3], "gpu-3"),
        ("GPU-dd,GPU-cc-2", "2", "2", UUIDS[2], "gpu-2"),
        (MIG, "0", MIG, MIG, f"gpu-{MIG}"),
        (OLD_MIG, "0", OLD_MIG, MIG, f"gpu-{MIG}"),
    ],
)
def test_the_host_a_container_and_the_lock_agree_on_the_gpu(
    project, gpus, monkeypatch, tmp_path, visible, gpu, on_host, in_container, lock
):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    worker = Worker(gpu=gpu)
    assert output_on_host(project, worker, "printenv", "CUDA_VISIBLE_DEVICES") == on_host
    assert given_to_a_container(project, worker) == in_container
    assert locked(tmp_path, gpu_lock.lock_gpu("cuda", gpu)) == lock
    # What the harness, or `measure`, makes of the variable that it gets.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", on_host)
    assert device_named("cuda").describe()["gpu_uuid"] == in_container
    assert locked(tmp_path, gpu_lock.lock_visible_gpu("cuda")) == lock


@pytest.mark.parametrize(
    ("visible", "gpu"),
    [("", "0"), ("-1", "0"), ("NoDevFiles", "0"), ("3", "1"), ("3", "GPU-aa"), (MIG, "3")],
)
def test_a_hidden_gpu_is_refused(project, gpus, monkeypatch, visible, gpu):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    project.configure(f"gpu = '{gpu}'", ON_GPU)
    with pytest.raises(NightbenchError, match=f"workers.local: .*'{visible}' hides GPU {gpu}"):
        project.cli("run")
    for use in (given_to_a_container, lambda *both: output_on_host(*both, "true")):
        with pytest.raises(NightbenchError, match="hides GPU"):
            use(project, Worker(gpu=gpu))


def test_a_build_sees_the_visible_gpus_and_a_cpu_worker_none(project, gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    show = ("sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-unset}")
    assert output_on_host(project, None, *show) == "2,3"
    assert output_on_host(project, Worker(device="cpu"), *show) == ""


def test_a_job_that_is_shown_one_gpu_as_the_first_keeps_to_it(project, gpus, tmp_path):
    """As under Slurm's cgroups. The engine and other users' locks count all of the host's."""
    del gpus[:3]
    assert given_to_a_container(project, Worker()) == UUIDS[3]
    assert locked(tmp_path, gpu_lock.lock_gpu("cuda", "0")) == "gpu-3"


def test_a_mig_instance_has_the_architecture_and_health_of_its_gpu(gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", MIG)
    cuda = device_named("cuda")
    assert (cuda.architecture(), cuda.health().read().taint_reason) == ("9.0", "throttled by heat")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ("gpu = [0, 1]", "have the same GPU"),
        ("[build.env]\nCUDA_VISIBLE_DEVICES = '3'", "not locked"),
    ],
)
def test_a_gpu_that_is_shared_or_unlocked_is_named(project, gpus, monkeypatch, settings, warning):
    said = []
    monkeypatch.setattr(gpu_lock.log, "warning", lambda text, *_: said.append(text))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    project.configure(settings, ON_GPU)
    gpu_lock.require_gpus(project.config)
    assert [warning in text for text in said] == [True]


@pytest.mark.gpu
@pytest.mark.parametrize("named_by", ["index", "UUID", "the start of a UUID"])
def test_cuda_gives_a_measurement_the_gpu_that_is_locked(project, monkeypatch, tmp_path, named_by):
    uuid = device_named("cuda").describe()["gpu_uuid"]
    pynvml.nvmlInit()
    index = str(pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByUUID(uuid)))
    visible = {"index": index, "UUID": uuid, "the start of a UUID": uuid[:12]}[named_by]
    monkeypatch.setenv("NIGHTBENCH_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"{visible},-1")
    assert output_on_host(project, Worker(), "python", "-c", UUID_FROM_CUDA) == uuid
    assert gpu_uuid(visible) == uuid
    locks = {locked(tmp_path, gpu_lock.lock_gpu("cuda", gpu)) for gpu in ("0", index, uuid)}
    assert [name.removeprefix("gpu-").isdecimal() for name in locks] == [True]


def test_a_group_gets_and_locks_each_of_its_gpus(project, gpus, tmp_path):
    worker = Worker(gpu="2, 0")
    assert output_on_host(project, worker, "printenv", "CUDA_VISIBLE_DEVICES") == "2,0"
    docker = replace(DOCKER, cdi_folders=())
    assert gpu_options(docker, worker.gpu) == [f'--gpus="device={UUIDS[2]},{UUIDS[0]}"']
    with gpu_lock.lock_gpu("cuda", worker.gpu):
        assert sorted(each.stem for each in tmp_path.glob("locks/*.lock")) == ["gpu-0", "gpu-2"]


def test_groups_that_name_their_gpus_in_opposite_orders_do_not_deadlock(gpus):
    inside = []

    def take(group):
        for _ in range(5):
            with gpu_lock.lock_gpu("cuda", group, wait_s=30):
                inside.extend([group, time.sleep(0.005) or group])

    with ThreadPoolExecutor() as threads:
        list(threads.map(take, ["0,1", "1,0", "1"]))
    assert (len(inside), inside[::2]) == (30, inside[1::2])


def test_workers_that_share_gpus_share_a_pool_with_a_slot_for_each(project):
    workers = "[workers.one]\ngpu = [0, 1, 2]\n[workers.pair]\ngpu = '0,1'"
    project.configure(workers)
    assert [tuple(project.config.pool_of(name)) for name in ("one-0", "pair", "one-2")] == [
        ("nightbench_pair", 2, 1), ("nightbench_pair", 2, 2), ("nightbench_one-2", 1, 1),
    ]  # fmt: skip

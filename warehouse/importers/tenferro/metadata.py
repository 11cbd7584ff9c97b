"""tenferro-benchmark's run.yaml, which newer reports also quote in full."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel

from nightbench.records.results import UNKNOWN
from nightbench.records.runs import Run
from nightbench.warehouse.importers.tenferro.terms import suite_name


class Part(BaseModel, coerce_numbers_to_str=True):
    pass


class Checkout(Part):
    commit: str | None = None
    dirty: bool | None = None
    features: list[str] | str | None = None


class Versioned(Part):
    version: str | None = None


class TimingPolicy(Versioned):
    scope: str | None = None
    setup: str | None = None
    cleanup: str | None = None
    short_operation_sampling: str | None = None


class Host(Part):
    os: str | None = None


class Libraries(Part):
    pytorch: Versioned = Versioned()
    jax: Versioned = Versioned()


class Gpu(Part):
    device_name: str | None = None
    device_uuid: str | None = None
    driver_version: str | None = None
    cuda_version: str | None = None
    cudnn_version: str | None = None
    runtime_version: str | None = None
    device_memory_bytes: str | None = None


class Metadata(Part):
    suite_id: str
    timestamp: datetime | None = None
    tenferro_rs: Checkout = Checkout()
    harness: Checkout = Checkout()
    timing_policy: TimingPolicy = TimingPolicy()
    environment: Host = Host()
    python_backends: Libraries = Libraries()
    cuda: Gpu = Gpu()

    def run(self, cpu: str | None = None) -> Run:
        features, method = (
            self.tenferro_rs.features,
            self.timing_policy.model_dump(exclude={"version"}),
        )
        environment = {
            "gpu": self.cuda.device_name,
            "gpu_uuid": self.cuda.device_uuid,
            "driver": self.cuda.driver_version,
            "cuda": self.cuda.cuda_version,
            "cudnn": self.cuda.cudnn_version,
            "cpu": cpu,
            "torch": self.python_backends.pytorch.version,
            "jax": self.python_backends.jax.version,
            "harness_commit": self.harness.commit,
            "timing_policy": self.timing_policy.version,
            **{f"timing {name.replace('_', ' ')}": text for name, text in method.items()},
            "cuda_runtime": self.cuda.runtime_version,
            "gpu_memory_bytes": self.cuda.device_memory_bytes,
            "os": self.environment.os,
            "features": ", ".join(features) if isinstance(features, list) else features,
        }
        return Run(
            suite=suite_name(self.suite_id),
            device=_known(self.cuda.device_name) or UNKNOWN,
            commit_sha=_known(self.tenferro_rs.commit),
            measured_at=self.timestamp,
            environment={
                key: text for key, value in environment.items() if (text := _known(value))
            },
            note="The measured tree had uncommitted changes." if self.tenferro_rs.dirty else "",
        )


def listed_gpu(facts: Mapping[str, str]) -> dict[str, str | None]:
    """The part `cuda`, from a report's list under "GPU Information"."""
    return {
        "device_name": facts.get("Name"),
        "device_uuid": facts.get("UUID"),
        "driver_version": facts.get("Driver version"),
        "cuda_version": facts.get("CUDA version"),
        "cudnn_version": facts.get("cuDNN version"),
    }


def _known(value: str | None) -> str | None:
    """Upstream writes this word for whatever it could not find out."""
    return None if value == "unknown" else value

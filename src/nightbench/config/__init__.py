"""nightbench.toml, the whole policy. docs/config.md describes every key."""

from nightbench.config.detection import Detection
from nightbench.config.project import HUB_QUEUE, Config, detection_of, load_config, optional_config
from nightbench.config.suites import Suite
from nightbench.config.tables import Alerts, Retention, Worker
from nightbench.config.values import describe

__all__ = [
    "HUB_QUEUE",
    "Alerts",
    "Config",
    "Detection",
    "Retention",
    "Suite",
    "Worker",
    "describe",
    "detection_of",
    "load_config",
    "optional_config",
]

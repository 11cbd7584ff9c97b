"""python -m nightbench.harness JOB.json OUT.jsonl [REFUSAL.txt]"""

import json
import signal
import sys
from pathlib import Path
from typing import Any

from nightbench.harness.run import measure
from nightbench.records import NightbenchError
from nightbench.records.job import REFUSED, Job, Kernels, Program, Shard
from nightbench.records.plans import Portion
from nightbench.records.programs import Reading, Watching


def read_job(path: Path) -> Job:
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        kernels = fields.get("kernels") and Kernels(**fields["kernels"])
        shard = fields.get("shard") and Shard(**fields["shard"])
        program = fields.get("program") and Program(**fields["program"])
        portion = Portion(**_with_tuples(fields.get("portion", {})))
        parts = {"kernels": kernels, "shard": shard, "program": program, "portion": portion}
        if watching := fields.get("watching"):
            readings = [Reading(**each) for each in watching["readings"]]
            parts["watching"] = Watching(**_with_tuples(watching | {"readings": readings}))
        return Job(**_with_tuples(fields | parts))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise NightbenchError(f"cannot read the job in {path}: {error}") from error


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in fields.items()}


def main(arguments: list[str]) -> int:
    try:
        if len(arguments) not in (2, 3):
            raise NightbenchError(f"usage: {__doc__}")
        measure(read_job(Path(arguments[0])), Path(arguments[1]))
    except NightbenchError as error:
        if len(arguments) == 3:
            Path(arguments[2]).write_text(str(error), encoding="utf-8", errors="replace")
        else:
            print(error, file=sys.stderr)
        return REFUSED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

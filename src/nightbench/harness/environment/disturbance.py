"""Prints a header that says what disturbs the device now, if anything does.

python -m nightbench.harness.environment.disturbance DEVICE
"""

import sys

from nightbench.harness.devices import device_named
from nightbench.records.results import Header, json_line

if __name__ == "__main__":
    reading = device_named(sys.argv[1]).health().read()
    sys.stdout.write(json_line(Header(disturbance=reading.taint_reason or None)))

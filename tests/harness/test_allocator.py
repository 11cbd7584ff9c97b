import platform
import subprocess
import sys

import pytest

GLIBC = tuple(map(int, filter(None, platform.libc_ver()[1].split("."))))
pytestmark = pytest.mark.skipif(GLIBC < (2, 35), reason="an older glibc keeps only small blocks")


def test_timed_calls_reuse_their_memory(run_cases, tmp_path):
    log = tmp_path / "pages.txt"
    results = run_cases(f"""
        log = open({str(log)!r}, "w", buffering=1)

        @case(**on_numpy)
        def scratch():
            block = np.empty(2**27, "uint8")
            middle = block[2**26:][:4]
            print("reused" if middle.tobytes() == b"mine" else "fresh", file=log)
            middle[:] = list(b"mine")
    """)
    timed = results["scratch"]
    calls = len(timed.samples_us) * timed.details["calls_per_sample"]
    assert log.read_text().split().count("reused") >= calls >= 10


def test_the_memory_goes_back_to_the_system_afterwards():
    program = """
import psutil
from nightbench.harness.measuring.allocator import keeping_freed_memory

def resident_mib():
    return psutil.Process().memory_info().rss / 2**20

start = resident_mib()
with keeping_freed_memory():
    bytearray(2**27)
    print(resident_mib() - start)
print(resident_mib() - start)
bytearray(2**27)
print(resident_mib() - start)
"""
    held = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
    assert list(held) == pytest.approx([128, 0, 0], abs=10)

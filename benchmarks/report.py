"""The report on a million NVTX ranges, against `nsys stats -r nvtx_sum` on the same export.

    python benchmarks/report.py

Needs nsys on PATH, and no GPU.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = Path(__file__).with_name("report_job.py")
NSYS = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export", "sqlite"]


def measure(*command):
    """Seconds, and the peak of memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


with tempfile.TemporaryDirectory() as scratch:
    # With bytecode cached, as it is after an install.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
    for count in (10**5, 10**6):
        measure(*NSYS, "-o", f"{scratch}/{count}", sys.executable, JOB, str(count))
    small, large = (f"{scratch}/{count}.sqlite" for count in (10**5, 10**6))
    ours = [sys.executable, "-m", "xprof_tags", "report"]
    commands = [[*ours, large], ["nsys", "stats", "-q", "-r", "nvtx_sum", large], [*ours, small]]
    rounds = [[measure(*command) for command in commands] for _ in range(5)]
    (big, peer, tenth) = (statistics.median(r[n][0] for r in rounds) for n in range(3))
    print(f"report: {big:.1f} s, {big / peer:.2f} of nsys stats' {peer:.1f} s (target 0.8)")
    print(f"memory: {max(r[0][1] for r in rounds):.0f} MB (target 400)")
    print(f"ten times the input: {big / tenth:.1f} times the time (target 12)")

"""Starts two ranks. Rank 0 opens its window first, and closes it while rank 1 is inside its own.

With STAGGERED_LAG=short, rank 1 goes on after 3 seconds. Otherwise it waits until rank 0 is done.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import xprof_tags
from xprof_tags._runtime import nsys_trigger

if os.environ["STAGGERED_LAG"] == "endless":  # Rank 0 waits in vain, however long it does.
    nsys_trigger._MAX_WAIT_S = 1


def wait_for(name):
    is_short = name == "0 is done" and os.environ["STAGGERED_LAG"] == "short"
    deadline = time.monotonic() + (3 if is_short else 600)
    while not Path(name).exists() and time.monotonic() < deadline:
        time.sleep(0.01)


def launch():
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank)], env={**os.environ, name: str(rank)})
        for rank, name in enumerate(["SLURM_PROCID", "OMPI_COMM_WORLD_RANK"])
    ]
    sys.exit(max(rank.wait() for rank in ranks))


def train(rank):
    # Only the window that starts the capture can end it.
    waits = {(1, 0): "0 is inside", (0, 2): "1 is inside", (1, 2): "0 is done"}
    prof = xprof_tags.Profiler()
    for step, _ in prof.steps(range(4)):
        with prof.range("work"):
            if (rank, step) in waits:
                wait_for(waits[rank, step])
        if step == 1:
            Path(f"{rank} is inside").touch()
    if rank == 0:
        time.sleep(2)  # nsys takes up to a second to end its capture.
        Path("0 is done").touch()


if len(sys.argv) == 1:
    launch()
else:
    train(int(sys.argv[1]))

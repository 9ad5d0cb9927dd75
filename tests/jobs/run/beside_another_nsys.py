"""Eight steps. In step 3, the given nsys runs a whole session with the given TMPDIR."""

import os
import subprocess
import sys

import xprof_tags

nsys, folder = sys.argv[1:]
command = [nsys, "profile", "-s", "none", "--cpuctxsw=none", "-t", "nvtx", "-o", "other", "true"]
# Without the variables of the nsys that records this job, as if from another terminal.
environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), "TMPDIR": folder}

prof = xprof_tags.Profiler()
for step, _ in prof.steps(range(8)):
    with prof.range("work"):
        if step == 3:
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

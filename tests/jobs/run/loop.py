"""Eight steps, then prints its arguments and exits with 7. `--wait` makes it wait for a signal."""

import sys
import time

import xprof_tags

prof = xprof_tags.Profiler()
for _ in prof.steps(range(8)):
    with prof.range("work"):
        time.sleep(0.005)
if "--wait" in sys.argv:
    print("ready", flush=True)
    time.sleep(120)
time.sleep(0.3)  # Long enough for nsys to end the job, if it were going to.
print("lived on with", sys.argv[1:])
sys.exit(7)

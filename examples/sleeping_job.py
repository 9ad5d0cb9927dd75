"""A stand-in for a training job, which sleeps where a real one computes. It needs no framework.

xprof-tags run -- python examples/sleeping_job.py
"""

import argparse
import time

import xprof_tags

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--backward-ms", type=float, default=6)
parser.add_argument("--upload-seconds", type=float, default=0.3, help="a pause in step 150")
args = parser.parse_args()

prof = xprof_tags.Profiler()
for step, _ in prof.steps(range(args.steps)):
    prof.count(samples=32)
    with prof.range("forward"):
        time.sleep(0.004)
    with prof.range("backward"):
        time.sleep(args.backward_ms / 1000)
    if step == 150:
        with prof.range("upload"):
            time.sleep(args.upload_seconds)

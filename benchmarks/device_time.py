"""What a range costs when it is timed on the device, against doing the same by hand.

    python benchmarks/device_time.py

Needs a CUDA build of torch and a GPU. docs/reference/performance.md says how to use the simulated
one.
"""

import tempfile
import time

import torch

from xprof_tags import Profiler

ROUNDS, STEPS, RANGES = 41, 5, 100


def timed_ranges(prof):
    for _ in prof.steps(range(STEPS)):
        for _ in range(RANGES):
            with prof.range("x"):
                pass


def events_by_hand(prof):
    for _ in prof.steps(range(STEPS)):
        pairs = []
        for _ in range(RANGES):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            with prof.range("x"):
                pass
            end.record()
            pairs.append((start, end))
        pairs[-1][1].synchronize()
        for start, end in pairs:
            start.elapsed_time(end)


def measure(loop, folder, *, device_time):
    """Nanoseconds for one range, including reading its events and writing the trace."""
    with Profiler(enabled=True, record="trace", output_dir=folder, device_time=device_time) as prof:
        loop(prof)  # This opens the window, and fills the pool of events.
        began = time.perf_counter_ns()
        loop(prof)
        return (time.perf_counter_ns() - began) / (STEPS * RANGES)


torch.ones(1, device="cuda")
with tempfile.TemporaryDirectory() as scratch:
    rounds = [
        (
            measure(timed_ranges, scratch, device_time=True),
            measure(events_by_hand, scratch, device_time=False),
        )
        for _ in range(ROUNDS)
    ]
ours, by_hand = (sorted(times)[ROUNDS // 2] for times in zip(*rounds, strict=True))
print(f"On {torch.cuda.get_device_name()}, with torch {torch.__version__}")
print(f"  events by hand, and a traced range {by_hand:7.0f} ns   1.00")
print(f"  a timed range                      {ours:7.0f} ns {ours / by_hand:6.2f}  (target 1.3)")

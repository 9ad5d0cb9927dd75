"""The jobs of `long_run.py`. Each leaves its figures in result.json."""

import contextlib
import importlib
import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path

from xprof_tags import Profiler


def train(framework, case=None):
    """Return the mean step without its work. The first second is a warm-up."""
    import auto

    auto.STEP_NS, auto.SAMPLES = 50_000_000, auto.SAMPLES * 11
    make_parts = getattr(auto, f"{framework}_parts")
    loader, net, recording, update = make_parts(importlib.import_module(framework))
    step = tag = contextlib.nullcontext
    if case == "traceml":
        import traceml_ai

        traceml_ai.init(mode="auto")
        step = traceml_ai.trace_step
    elif case == "annotated":
        prof = Profiler()
        tag, loader = prof.range, (batch for _, batch in prof.steps(loader))
    rests, start = [], time.perf_counter_ns()
    for batch in loader:
        with step(net):
            work_ns = auto.work()
            with tag("forward"), recording():
                loss = net(batch)
            work_ns += auto.work()
            with tag("backward"):
                loss.backward()
            work_ns += auto.work()
            with tag("optimizer"):
                update()
            work_ns += auto.work()
        rests.append((end := time.perf_counter_ns()) - start - work_ns)
        start = end
    return statistics.mean(rests[20:])


def steps(count, is_on):
    """Empty steps fill the trace fastest."""
    disk = 0
    with Profiler(enabled=bool(is_on)) as prof:
        for step, _ in prof.steps(range(int(count))):
            for name in ("forward", "backward", "optimizer"):
                with prof.range(name):
                    pass
            if step % 20 == 0:
                with contextlib.suppress(FileNotFoundError):
                    disk = max(disk, sum(each.stat().st_size for each in os.scandir("xprof_out")))
    return {"disk": disk, "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}


def rank(kind):
    slow = "data" if kind == "odd" else "all_reduce"
    with Profiler(enabled=True, output_dir=kind) as prof:
        for step in range(20_000):
            prof.profile_setup(step)
            for name in ("data", "forward", "backward", "all_reduce"):
                with prof.range(name):
                    time.sleep(0.0015 * (name == slow))


Path("result.json").write_text(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

"""A long loop with planted stalls, under limits that make it thin its trace often.

Usage: STEPS ENDING [FRAMEWORK]. It prints the true figures, and then ends, or is killed, or hangs.
With a framework it has no annotations.
"""

import gc
import json
import os
import signal
import sys
import time

from long_runs import shrink_limits
from xprof_tags import Profiler
from xprof_tags.recorders import hangs, trace_writer

shrink_limits(setattr)
trace_writer.TOTALS_EVERY_NS //= 30
steps, ending, *framework = int(sys.argv[1]), *sys.argv[2:]
STALLS = {steps // 3: 1.2, steps // 2: 1.0}


def load(step):
    if step in STALLS:
        time.sleep(STALLS[step])  # cause: stall


def finish():
    print(json.dumps({"pid": os.getpid()}), flush=True)
    if ending == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "hang":
        hangs.MIN_WAIT_S = 1
        time.sleep(3600)  # cause: hang


def annotated(prof):
    for step in range(steps + (ending != "exit")):
        prof.profile_setup(step)
        prof.count(samples=8)
        with prof.range("data"):
            finish() if step == steps else load(step)
        with prof.range("forward"), prof.range("attention"):
            time.sleep(0.0005)


def unannotated():
    from loops import LOOPS

    kit, fetched = LOOPS[framework[0]](), iter(range(steps))
    net = kit.net()
    optimizer = kit.optimizer(net)
    for _ in range(4):
        for batch in kit.loader(steps // 4, lambda: load(next(fetched))):
            kit.train(net, optimizer, batch)
        kit.evaluate(net, kit.loader(2))


gc.disable()
hangs.MIN_WAIT_S = 4
with Profiler(enabled=True, auto_tag=bool(framework)) as prof:
    unannotated() if framework else annotated(prof)

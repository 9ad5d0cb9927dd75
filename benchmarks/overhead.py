"""What one `with` block costs, as a ratio of medians to a peer timed in the same rounds.

    python benchmarks/overhead.py

Needs torch, and nsys on PATH for the cases under it. Peers that aren't installed are left out.
The compile guard is live in every case, since `torch._dynamo` is imported.
"""

import functools
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import timeit

import nvtx
import torch
import torch._dynamo

from xprof_tags import Profiler
from xprof_tags.bench import compare

BLOCKS = 1000
NSYS = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true"]


def report(title, prof, peer, statements, targets, **names):
    """`statements` are each run `BLOCKS` times in a bare loop, which counts in all alike."""
    scope = {"prof": prof, "nvtx": nvtx, "torch": torch, **names}
    cases = {}
    for name, code in {**peer, **statements}.items():
        timer = timeit.Timer(code, globals=scope)
        cases[name] = functools.partial(timer.timeit, BLOCKS)
        if "viz." in code:
            cases[name] = functools.partial(while_recording, names["viz"], cases[name])
    timings = compare(cases, rounds=61, round_seconds=0.005)
    print(f"\n{title}")
    for name, timing in timings.items():
        target = f"  (target {targets[name]})" if name in targets else ""
        print(f"  {name:<26}{timing.median_ns / BLOCKS:7.0f} ns {timing.ratio:6.2f}{target}")


def while_recording(tracer, case):
    tracer.start()
    case()
    tracer.stop()


ANNOTATE = {"nvtx.annotate": 'with nvtx.annotate("x"): pass'}
OURS = {
    "range": 'with prof.range("x"): pass',
    "range, coloured": 'with prof.range("x", 0xFF0000): pass',
    "range_push and pop": 'prof.range_push("x"); prof.range_pop()',
    "profile_tag": 'with prof.profile_tag(0, "x"): pass',
}
#: In a real loop each step's tags have new names.
NEW_NAMES = {"nvtx.annotate": 'with nvtx.annotate(f"Iter-{next(steps)}-x"): pass'}
NEW_TAGS = {"profile_tag": 'with prof.profile_tag(next(steps), "x"): pass'}


def nvtx_peers():
    if not torch.version.cuda:
        return {}, {}
    peers = {
        "torch.cuda.nvtx.range": 'with torch.cuda.nvtx.range("x"): pass',
        "torch's bare push and pop": 'push("x"); pop()',
    }
    names = {"push": torch.cuda.nvtx.range_push, "pop": torch.cuda.nvtx.range_pop}
    if importlib.util.find_spec("monai"):
        names["Range"] = importlib.import_module("monai.utils").Range
        peers["MONAI's Range"] = 'with Range("x"): pass'
    return peers, names


def at_step_0(**settings):
    prof = Profiler(**settings)
    prof.profile_setup(0)
    return prof


def without_a_tool(folder):
    peers, names = nvtx_peers()
    report("Off", at_step_0(enabled=False), ANNOTATE, OURS | peers, {"range": 0.5}, **names)
    prof = at_step_0(enabled=True, start_step=1)
    report("Outside the window", prof, ANNOTATE, OURS, {"range": 0.5})

    peers, names = {}, {}
    if importlib.util.find_spec("viztracer"):
        names["viz"] = importlib.import_module("viztracer").VizTracer(verbose=0, log_sparse=True)
        peers["VizTracer's log_event"] = 'with viz.log_event("x"): pass'
    prof = at_step_0(enabled=True, record="trace", output_dir=folder)
    peer = {"record_function": 'with torch.profiler.record_function("x"): pass'}
    report("Built-in trace, with writing", prof, peer, OURS | peers, {"range": 0.25}, **names)
    prof.close()


def decorators():
    def bare(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    prof = at_step_0(enabled=False)
    makers = {"bare": bare, "ours": prof.range("x"), "theirs": nvtx.annotate("x")}
    names = {name: make(lambda: None) for name, make in makers.items()}
    cases = {"range": "ours()", "nvtx.annotate": "theirs()"}
    targets = {"range": "150 ns above the first"}
    report("A decorated call, off", prof, {"a bare wrapper": "bare()"}, cases, targets, **names)


def under_nsys():
    peers, names = nvtx_peers()
    hook = "torch's hook" if torch.version.cuda else "the nvtx package"
    report(
        f"Under nsys, through {hook}", at_step_0(), ANNOTATE, OURS | peers, {"range": 0.9}, **names
    )
    title = "Under nsys, with a new step in each name"
    report(title, at_step_0(), NEW_NAMES, NEW_TAGS, {}, steps=itertools.count())


if __name__ == "__main__":
    if os.environ.get("NVTX_INJECTION64_PATH"):
        under_nsys()
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        without_a_tool(scratch)
        decorators()
        if shutil.which("nsys"):
            command = [*NSYS, "-o", f"{scratch}/out", sys.executable, __file__]
            said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            print("\n" + said[said.index("Under nsys") : said.index("Collecting data")].rstrip())

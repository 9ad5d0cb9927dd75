"""What one `with` block costs, as a ratio of medians to a peer timed in the same rounds.

    python benchmarks/overhead.py [torch | paddle | mxnet]

The default is the first of them that is installed. The cases under nsys need it on PATH, and peers
that aren't installed are left out. The framework's compiler is imported, so its guard is live.
"""

import functools
import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import timeit

import nvtx

import xprof_tags
from xprof_tags import Profiler
from xprof_tags.bench import compare

COMPILERS = {"torch": "torch._dynamo", "paddle": "paddle.jit", "mxnet": "mxnet.gluon"}
FRAMEWORK = sys.argv[1] if sys.argv[1:] else next(filter(importlib.util.find_spec, COMPILERS))
importlib.import_module(COMPILERS[FRAMEWORK])
framework = sys.modules[FRAMEWORK]

BLOCKS = 1000
NSYS = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true"]


def report(title, prof, peer, statements, targets, **names):
    """`statements` are each run `BLOCKS` times in a bare loop, which counts in all alike."""
    scope = {"prof": prof, "nvtx": nvtx, FRAMEWORK: framework, "xprof_tags": xprof_tags, **names}
    cases = {}
    for name, code in {**peer, **statements}.items():
        timer = timeit.Timer(code, globals=scope)
        cases[name] = functools.partial(timer.timeit, BLOCKS)
        if "viz." in code:
            cases[name] = functools.partial(while_recording, names["viz"], cases[name])
    timings = compare(cases, rounds=61, round_seconds=0.005)
    print(f"\n{title}")
    for name, timing in timings.items():
        has_target = name in targets and FRAMEWORK == "torch"
        target = f"  (target {targets[name]})" if has_target else ""
        print(f"  {name:<26}{timing.median_ns / BLOCKS:7.0f} ns {timing.ratio:6.2f}{target}")


def while_recording(tracer, case):
    tracer.start()
    case()
    tracer.stop()


ANNOTATE = {"nvtx.annotate": 'with nvtx.annotate("x"): pass'}
OURS = {
    "range": 'with prof.range("x"): pass',
    "range, coloured": 'with prof.range("x", 0xFF0000): pass',
    "xprof_tags.range": 'with xprof_tags.range("x"): pass',
    "range_push and pop": 'prof.range_push("x"); prof.range_pop()',
    "profile_tag": 'with prof.profile_tag(0, "x"): pass',
}
#: In a real loop each step's tags have new names.
NEW_NAMES = {"nvtx.annotate": 'with nvtx.annotate(f"Iter-{next(steps)}-x"): pass'}
NEW_TAGS = {"profile_tag": 'with prof.profile_tag(next(steps), "x"): pass'}


def nvtx_peers():
    if FRAMEWORK != "torch" or not framework.version.cuda:
        return {}, {}
    peers = {
        "torch.cuda.nvtx.range": 'with torch.cuda.nvtx.range("x"): pass',
        "torch's bare push and pop": 'push("x"); pop()',
    }
    names = {"push": framework.cuda.nvtx.range_push, "pop": framework.cuda.nvtx.range_pop}
    if importlib.util.find_spec("monai"):
        names["Range"] = importlib.import_module("monai.utils").Range
        peers["MONAI's Range"] = 'with Range("x"): pass'
    return peers, names


def at_step_0(**settings):
    prof = Profiler(**settings)
    prof.profile_setup(0)
    return prof


def when_idle():
    peers, names = nvtx_peers()
    targets = {"range": 0.35, "profile_tag": 0.35}
    prof = at_step_0(enabled=False)
    report("Off", prof, ANNOTATE, OURS | peers, targets, **names)
    sys.stdout.flush()
    if os.fork() == 0:
        report("Off, in a forked child", prof, ANNOTATE, OURS, targets)
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    report("Outside the window", at_step_0(enabled=True, start_step=1), ANNOTATE, OURS, targets)


def with_the_built_in_trace(folder):
    peers, names, targets = {}, {}, {"range": 0.25, "profile_tag": 0.35}
    if importlib.util.find_spec("viztracer"):
        names["viz"] = importlib.import_module("viztracer").VizTracer(verbose=0, log_sparse=True)
        peers["VizTracer's log_event"] = 'with viz.log_event("x"): pass'
    peer = ANNOTATE  # The other frameworks have no range that records without their profiler.
    if FRAMEWORK == "torch":
        peer = {"record_function": 'with torch.profiler.record_function("x"): pass'}
    for title, stop_step in (("with writing", 1), ("with no stop step, and so with totals", None)):
        with at_step_0(
            enabled=True, record="trace", output_dir=folder, stop_step=stop_step
        ) as prof:
            report(f"Built-in trace, {title}", prof, peer, OURS | peers, targets, **names)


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
    targets = {"range": 0.8, "profile_tag": 1.25}
    report("Under nsys", prof := at_step_0(), ANNOTATE, OURS | peers, targets, **names)
    for line in prof.describe().splitlines():
        if line.startswith("range,"):
            print(f"  {line}")
    title = "Under nsys, with a new step in each name"
    report(title, at_step_0(), NEW_NAMES, NEW_TAGS, {}, steps=itertools.count())


if __name__ == "__main__":
    if os.environ.get("NVTX_INJECTION64_PATH"):
        under_nsys()
        sys.exit()
    print(f"With {FRAMEWORK} {framework.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        when_idle()
        with_the_built_in_trace(scratch)
        decorators()
        if shutil.which("nsys"):
            command = [*NSYS, "-o", f"{scratch}/out", sys.executable, __file__, FRAMEWORK]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            print("\n" + "\n".join(re.findall(r"^(?:Under nsys|  ).*", output, re.M)))

"""What it costs to leave profiling on.

    python benchmarks/long_run.py cost [torch|paddle|mxnet]   a step of 50 ms, beside TraceML
    python benchmarks/long_run.py size                        disk and memory at a million steps
    python benchmarks/long_run.py ranks                       the report on 1,024 ranks (10 GB)

`cost` times the loop of `auto.py`, in a new process for each case, and the cases take turns.
TraceML is included if its command is on PATH (`pip install traceml-ai`).
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = Path(__file__).absolute().with_name("long_run_job.py")
XPROF_TAGS = [sys.executable, "-m", "xprof_tags"]
ROUNDS, STEP_NS, RANKS = 3, 50_000_000, 1024


def run_job(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    result = Path("result.json")
    assert result.exists(), done.stdout + done.stderr
    figures = json.loads(result.read_text())
    result.unlink()
    return figures


def cost(framework="torch"):
    plain = [sys.executable, JOB, "train", framework]
    run = [*XPROF_TAGS, "run", "--tool", "builtin"]
    cases = {
        "none": plain,
        "annotated": [*run, "--", *plain, "annotated"],
        "--auto": [*run, "--auto", "--", *plain],
    }
    if framework == "torch" and shutil.which("traceml"):
        cases["TraceML"] = ["traceml", "run", JOB, "--args", "train", framework, "traceml"]
    rounds = [{name: run_job(*command) for name, command in cases.items()} for _ in range(ROUNDS)]
    for name in list(cases)[1:]:
        added_ns = statistics.median(each[name] - each["none"] for each in rounds)
        print(
            f"{framework}, {name}: adds {added_ns / 1000:.0f} us, {added_ns / STEP_NS:.1%} of 50 ms"
        )


def size():
    for steps in (100_000, 1_000_000):
        off, on = (run_job(sys.executable, JOB, "steps", str(steps), each) for each in ("", "on"))
        print(
            f"{steps:,} steps: at most {on['disk'] / 1e6:.1f} MB on disk, and "
            f"{(on['memory'] - off['memory']) / 1e6:.1f} MB more memory than with profiling off"
        )
        shutil.rmtree("xprof_out")


def ranks():
    """The ranks are copies of two real runs, one of which has the slow loader."""
    texts = {}
    for kind in ("usual", "odd"):
        run_job(sys.executable, JOB, "rank", kind)
        (file,) = Path(kind).iterdir()
        texts[kind] = file.read_text().split("\n", 2)
    Path("all").mkdir()
    for rank in range(RANKS):
        first, header, rest = texts["odd" if rank in (333, 777) else "usual"]
        event = json.loads(header[:-1])
        event["args"] |= {"rank": rank, "world_size": RANKS, "run_id": "a", "host": f"node{rank}"}
        name = file.name.replace("rank0", f"rank{rank}")
        Path("all", name).write_text(f"{first}\n{json.dumps(event)},\n{rest}")

    began = time.perf_counter()
    json.loads(Path("all", name).read_text())
    load_s = (time.perf_counter() - began) * RANKS
    total = sum(file.stat().st_size for file in Path("all").iterdir())
    for output in ("-", "report.html", "report.json"):
        began = time.perf_counter()
        process = subprocess.Popen([*XPROF_TAGS, "report", "all", "-o", output])
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - began
        print(
            f"-o {output}, on {total / 1e9:.1f} GB: {seconds:.1f} s, {seconds / load_s:.2f} of the "
            f"time of json.load on each file; {usage.ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        {"cost": cost, "size": size, "ranks": ranks}[sys.argv[1]](*sys.argv[2:])

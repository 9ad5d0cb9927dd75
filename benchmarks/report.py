"""The time and the memory of the whole `xprof-tags report` command, on large inputs.

    python benchmarks/report.py [--rounds N] [--cpu] [--baseline CHECKOUT] [--keep DIR] [CASE...]

The cases need no GPU. `nsys` needs nsys on PATH and `pytorch` needs torch, or they are skipped.
"""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).absolute().parent
NSYS = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export", "sqlite"]
REPORT = [sys.executable, "-m", "xprof_tags", "report"]
JSON_LOAD = [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command, cwd=None, exit_code=0, **variables):
    began = time.perf_counter()
    environment = {**os.environ, **variables}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment, cwd=cwd)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == exit_code, command
    seconds = usage.ru_utime + usage.ru_stime if options.cpu else time.perf_counter() - began
    return Cost(seconds, usage.ru_maxrss / 1024)


def compare(*commands):
    """Run the commands in turn, and return the median time and the peak memory of each."""
    rounds = [[measure(*command) for command in commands] for _ in range(options.rounds)]
    return [
        Cost(
            statistics.median(each.seconds for each in costs), max(each.megabytes for each in costs)
        )
        for costs in zip(*rounds, strict=True)
    ]


def memory(cost, path):
    text = f"{cost.megabytes:.0f} MB"
    if options.baseline:  # `python -m` imports from the working folder first.
        text += f" (baseline: {measure(*REPORT, path, cwd=options.baseline).megabytes:.0f} MB)"
    return text


def record(job, *arguments):
    """Return the folder of the built-in traces that a job writes."""
    folder = inputs / "-".join([job, *arguments])
    if not folder.exists():
        settings = {"ENABLE_PROFILE": "1", "XPROF_TAGS_OUTPUT_DIR": str(folder)}
        settings["PROFILE_STOP_STEP"] = str(10**9)  # The trace then keeps every step.
        measure(sys.executable, HERE / f"{job}.py", *arguments, **settings)
    return folder


def against_json_load(title, path, target):
    ours, peer = compare([*REPORT, path], [*JSON_LOAD, path])
    print(
        f"{title}, {path.stat().st_size / 1e6:.0f} MB: {ours.seconds / peer.seconds:.2f} of "
        f"json.load's {peer.seconds:.1f} s (target {target}), in {memory(ours, path)}"
    )


def pytorch():
    path = inputs / "pytorch.json"
    if not path.exists():
        if importlib.util.find_spec("torch") is None:
            print("PyTorch trace: skipped, as torch isn't installed")
            return
        measure(sys.executable, HERE / "report_torch_job.py", path, "350")
    against_json_load("PyTorch trace", path, 0.6)


def builtin():
    for title, job in (
        ("nested ranges", ("report_job", "1000000")),
        ("short steps", ("report_steps_job", "150000", "plain")),
        ("short steps with memory", ("report_steps_job", "75000", "memory")),
    ):
        (path,) = record(*job).iterdir()
        against_json_load(f"built-in trace of {title}", path, 0.8)


def workers():
    for title, profilers in (("one Profiler", "one"), ("a Profiler in each epoch", "each")):
        few, many = (record("report_workers_job", count, profilers) for count in ("800", "8000"))
        small, large = compare([*REPORT, few], [*REPORT, many])
        print(
            f"8,000 workers under {title}: {large.seconds / small.seconds:.1f} times the "
            f"{small.seconds:.1f} s of 800 (target 12), in {memory(large, many)}"
        )


def nsys():
    if shutil.which("nsys") is None:
        print("nsys export: skipped, as nsys isn't on PATH")
        return
    few, many = (inputs / f"{count}.sqlite" for count in (10**5, 10**6))
    for path in (few, many):
        if not path.exists():
            job = [sys.executable, HERE / "report_job.py", path.stem]
            measure(*NSYS, "-o", path.with_suffix(""), *job)
    stats = ["nsys", "stats", "-q", "-r", "nvtx_sum", many]
    large, peer, small = compare([*REPORT, many], stats, [*REPORT, few])
    print(
        f"nsys export of a million ranges: {large.seconds / peer.seconds:.2f} of nsys stats' "
        f"{peer.seconds:.1f} s (target 0.8), in {memory(large, many)}, and "
        f"{large.seconds / small.seconds:.1f} times the time of a tenth of it (target 12)"
    )


def awkward():
    for name, form in (("bare", "[%s{}]"), ("wrapped", '{"items": {"all": [%s{}]}}')):
        path = inputs / f"empty-objects-{name}.json"
        with open(path, "w") as file:  # In pieces, as a child's peak memory starts at ours.
            opening, closing = form.split("%s")
            file.writelines([opening, *["{}," * 1000] * 21_700, closing])
        ours, peer = measure(*REPORT, path, exit_code=2), measure(*JSON_LOAD, path)
        print(
            f"refusing a {name} list of empty objects, 65 MB: {ours.seconds / peer.seconds:.2f} "
            f"of json.load's {peer.seconds:.1f} s, in {ours.megabytes:.0f} MB"
        )
    path = inputs / "nested.json"
    shared = {"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1}
    events = [{**shared, "name": "level", "ts": 9 * n, "dur": 18 * (2000 - n)} for n in range(1999)]
    path.write_text(json.dumps(events))
    everything, default = compare([*REPORT, path, "--all"], [*REPORT, path])
    print(
        f"--all on 2,000 nested ranges: {everything.seconds / default.seconds:.1f} times the "
        f"default table's {default.seconds:.1f} s"
    )


CASES = {case.__name__: case for case in (pytorch, builtin, workers, nsys, awkward)}
parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--cpu", action="store_true", help="compare CPU time, for a busy machine")
parser.add_argument("--baseline", metavar="CHECKOUT", help="also show this checkout's memory")
parser.add_argument("--keep", metavar="DIR", help="keep the inputs here, and reuse them")
options = parser.parse_args()
if unknown := set(options.cases) - set(CASES):
    parser.error(f"there is no case {unknown.pop()}")

with tempfile.TemporaryDirectory() as scratch:
    # With bytecode cached, as it is after an install.
    os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{scratch}/bytecode")
    for checkout in {None, options.baseline}:
        measure(*REPORT, HERE.parent / "tests/fixtures/format-1.trace.json", cwd=checkout)
    inputs = Path(options.keep or scratch).absolute()
    inputs.mkdir(exist_ok=True)
    for name in options.cases or CASES:
        CASES[name]()

"""What `diff --fail-slower 10%` exits with, on identical code and on a planted slowdown.

    python benchmarks/verdicts.py [--rounds N] [--kinds KIND ...] [--keep FOLDER]

It takes about 12 minutes, and needs a machine that is otherwise quiet. For the busy runs it starts
one spinning process for each core. Every run is compared with every other, so the pairs share
runs, and are not independent trials.
"""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from xprof_tags.analysis import diff
from xprof_tags.analysis.api import read_report
from xprof_tags.analysis.diff import gate

JOB = Path(__file__).with_name("verdicts_job.py")
KINDS = ("waiting", "computing", "mixed", "workers", "threads", "ranks")
THRESHOLD = 0.1
#: The runs of one round, by the machine's state. `verdicts_job.py` defines the changes.
ROUND = {
    "quiet": ("none", "tag-30%", "none", "tag-30%", "none"),
    "busy": ("none", "tag-3x", "none", "step-3x"),
}
#: The first runs, the second runs, and the least share of the pairs that should have these codes.
TARGETS = [
    ("quiet/none", "quiet/none", {0}, 0.99),
    ("busy/none", "busy/none", {0, 2}, 0.99),
    ("quiet/none", "busy/none", {0, 2}, 0.99),
    ("busy/none", "quiet/none", {0, 2}, 0.99),
    ("quiet/none", "quiet/tag-30%", {1}, None),
    *(
        (f"{state}/none", f"busy/{what}-3x", {1, 2}, 1)
        for state in ("quiet", "busy")
        for what in ("tag", "step")
    ),
]


@contextlib.contextmanager
def busy_machine():
    """Keep every core busy. The processes also stop if this one is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10000))"
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
            stack.callback(process.kill)
        yield


def record(folder, kinds, rounds):
    """Record the runs that the folder lacks. The rounds spread each kind of run over time."""
    for number, (state, changes) in itertools.product(range(rounds), ROUND.items()):
        with busy_machine() if state == "busy" else contextlib.nullcontext():
            for (index, change), kind in itertools.product(enumerate(changes), kinds):
                output = folder / kind / state / change / f"{number}-{index}"
                if not output.exists():
                    subprocess.run([sys.executable, JOB, kind, change, output], check=True)


def count_exit_codes(befores, afters):
    pairs = (pair for pair in itertools.product(befores, afters) if pair[0] is not pair[1])
    return Counter(gate.apply(diff.compare(*pair), THRESHOLD).exit_code for pair in pairs)


def report(folder):
    runs = {
        f"{path.parent.name}/{path.name}": [read_report(run, None, None) for run in path.iterdir()]
        for path in folder.glob("*/*")
    }
    print(f"{folder.name + ' steps':<32} pairs  exit 0  exit 1  exit 2")
    for before, after, wanted, target in TARGETS:
        codes = count_exit_codes(runs[before], runs[after])
        shares = "".join(f"{codes[code] / codes.total():>8.1%}" for code in range(3))
        is_missed = target and sum(codes[code] for code in wanted) < target * codes.total()
        print(
            f"  {before:<12}{after:<18}{codes.total():>6}{shares}{'  MISSED' if is_missed else ''}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=8, help="each takes about 90 seconds")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--keep", metavar="FOLDER", help="store the runs there, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.keep or scratch)
        record(folder, arguments.kinds, arguments.rounds)
        for kind in arguments.kinds:
            report(folder / kind)


if __name__ == "__main__":
    main()

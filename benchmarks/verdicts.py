"""How often `diff --fail-slower 10%` fails on identical code, and how often it finds a slowdown.

    python benchmarks/verdicts.py [--rounds N] [--kinds KIND ...] [--keep FOLDER]

It takes about 6 minutes, and needs a machine that is otherwise quiet. For the busy runs it starts
one spinning process for each core. Every run is compared with every other, so the pairs share
runs, and are not independent trials.
"""

import argparse
import contextlib
import itertools
import operator
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from xprof_tags.analysis import diff, readers
from xprof_tags.analysis.diff import load
from xprof_tags.analysis.steps import StepSelection
from xprof_tags.analysis.summary import summarize

JOB = Path(__file__).with_name("verdicts_job.py")
KINDS = ("waiting", "computing", "mixed")
THRESHOLD = 0.1
#: The runs of one round, by the machine's state. `verdicts_job.py` defines the changes.
ROUND = {
    "quiet": ("none", "tag-30%", "none", "tag-30%", "none"),
    "busy": ("none", "tag-3x", "none", "step-3x"),
}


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


def read(folder):
    return [summarize(readers.read([str(run)]), StepSelection()) for run in folder.iterdir()]


def fails_gate(result):
    step_is_slower = diff.is_slower_than(result["step"], THRESHOLD)
    return step_is_slower or bool(diff.paths_slower_than(result, THRESHOLD))


def names_forward(result):
    return "forward" in diff.paths_slower_than(result, THRESHOLD)


def was_steady(*pair):
    """Whether the machine was as quiet as it looked. A virtual one has neighbours of its own."""
    first, second = (run.trace.processes[0].machine for run in pair)
    speed_ratio = max(load.probe_ratio(first, second), load.probe_ratio(second, first))
    return speed_ratio < 1.1 and max(first.all_cores_stolen, second.all_cores_stolen) < 0.05


def print_rate(title, befores, afters, counts, *, only=operator.is_not, at_most=1, at_least=0):
    pairs = [pair for pair in itertools.product(befores, afters) if only(*pair)]
    count = sum(counts(diff.compare(*pair)) for pair in pairs)
    rate = count / max(len(pairs), 1)
    target = f"at least {at_least:.0%}" if at_least else f"at most {at_most:.0%}"
    outcome = "met" if at_least <= rate <= at_most else "MISSED"
    print(f"  {title:<42}{count:>4} of {len(pairs):<4}{rate:>7.1%}  {target}: {outcome}")


def report(folder):
    quiet, busy = read(folder / "quiet/none"), read(folder / "busy/none")
    print(f"{folder.name} steps")
    print_rate("false failures, quiet", quiet, quiet, fails_gate, at_most=0.01)
    print_rate("false failures, busy", busy, busy, fails_gate, at_most=0.01)
    print_rate("false failures, quiet then busy", quiet, busy, fails_gate, at_most=0.01)
    print_rate("false failures, busy then quiet", busy, quiet, fails_gate, at_most=0.01)
    for what in ("step", "tag"):
        slow = read(folder / f"busy/{what}-3x")
        for state, baselines in (("busy", busy), ("quiet then busy", quiet)):
            print_rate(
                f"threefold {what} found, {state}", baselines, slow, fails_gate, at_least=0.95
            )
    slow = read(folder / "quiet/tag-30%")
    print_rate("30% found in its tag, quiet", quiet, slow, names_forward, at_least=0.8)
    title = "  of those, at a steady CPU speed"
    print_rate(title, quiet, slow, names_forward, only=was_steady, at_least=0.8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=8, help="each takes about 40 seconds")
    parser.add_argument("--kinds", nargs="+", choices=(*KINDS, "workers"), default=KINDS)
    parser.add_argument("--keep", metavar="FOLDER", help="store the runs there, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.keep or scratch)
        record(folder, arguments.kinds, arguments.rounds)
        for kind in arguments.kinds:
            report(folder / kind)


if __name__ == "__main__":
    main()

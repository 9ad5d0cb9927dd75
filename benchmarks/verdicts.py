"""How often `diff` cries wolf on this machine, and how often it finds a planted 30% slowdown.

    python benchmarks/verdicts.py

Half of the runs share the machine with one spinning process for each core.
"""

import contextlib
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile

from xprof_tags.cli import main

RUNS = 6
JOB = """
import sys, time, numpy, xprof_tags
matrix, factor = numpy.ones((150, 150)), float(sys.argv[2])
work = {
    "computing": lambda amount: [numpy.sin(matrix) for _ in range(round(amount * 20))],
    "waiting": lambda amount: time.sleep(amount * 0.005),
}[sys.argv[1]]
prof = xprof_tags.Profiler(enabled=True, start_step=5, output_dir=sys.argv[3])
for _ in prof.steps(range(45)):
    for name, amount in (("forward", factor), ("backward", 1), ("optimizer", 0.5)):
        with prof.range(name):
            work(amount)
"""


def slower(before, after):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        main(["diff", before, after, "--format", "json"])
    return {tag["name"] for tag in json.loads(out.getvalue())["tags"] if tag["verdict"] == "slower"}


for kind, busy in itertools.product(("waiting", "computing"), (False, True)):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        for _ in range(os.cpu_count() * busy):
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(hog.kill)
        for number, factor in itertools.product(range(RUNS), ("1", "1.3")):
            folder = f"{scratch}/{factor}-{number}"
            subprocess.run([sys.executable, "-c", JOB, kind, factor, folder], check=True)
        stack.close()
        same, planted = ([f"{scratch}/{f}-{n}" for n in range(RUNS)] for f in ("1", "1.3"))
        false = [bool(slower(*pair)) for pair in itertools.permutations(same, 2)]
        found = ["forward" in slower(*pair) for pair in itertools.product(same, planted)]
    print(
        f"{kind}, {'busy' if busy else 'quiet'}: false alarms in {sum(false)} of {len(false)} "
        f"pairs, the slowdown found in {sum(found)} of {len(found)}"
    )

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
from pathlib import Path

from xprof_tags.cli import main

RUNS = 6
JOB = Path(__file__).with_name("verdicts_job.py")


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
            subprocess.run([sys.executable, JOB, kind, factor, folder], check=True)
        stack.close()
        same, planted = ([f"{scratch}/{f}-{n}" for n in range(RUNS)] for f in ("1", "1.3"))
        false = [bool(slower(*pair)) for pair in itertools.permutations(same, 2)]
        found = ["forward" in slower(*pair) for pair in itertools.product(same, planted)]
    print(
        f"{kind}, {'busy' if busy else 'quiet'}: false alarms in {sum(false)} of {len(false)} "
        f"pairs, the slowdown found in {sum(found)} of {len(found)}"
    )

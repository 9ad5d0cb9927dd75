"""What sampling lines costs a training step of 10 ms, beside three peers, and how true it is.

    pip install py-spy pyinstrument
    python benchmarks/lines.py

The model is a stack of small layers, so the step is mostly Python and calls of operators, which is
the worst case for a tracer. Every case records the built-in trace, and is compared with one that
does no more. The cases take turns in each round. The two peers that sample are set to 200 Hz.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pyinstrument
import torch

from xprof_tags import Profiler, analysis

ROUNDS, STEPS, STEP_S, RATE = 30, 50, 0.01, 200
LINE_MIX = Path(__file__).parents[1] / "tests/jobs/causes/line_mix.py"


def make_step(layers):
    net = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(layers)))
    optimizer, batch = torch.optim.SGD(net.parameters(), 0.0), torch.ones(32, 64)

    def step():
        optimizer.zero_grad()
        net(batch).sum().backward()
        optimizer.step()

    return step


def mean_step_s(step, peer=contextlib.nullcontext, lines=False):
    with (
        tempfile.TemporaryDirectory() as folder,
        Profiler(enabled=True, output_dir=folder, lines=lines) as prof,
        peer(),
    ):
        prof.start()
        began = time.perf_counter()
        for _ in prof.steps(range(STEPS)):
            step()
        return (time.perf_counter() - began) / STEPS


@contextlib.contextmanager
def py_spy():
    options = ["--nonblocking", "--idle", "--rate", str(RATE), "--output", os.devnull]
    command = ["py-spy", "record", "--pid", str(os.getpid()), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
        if not spy.stdout.readline():
            raise SystemExit("py-spy can't read this process.")
        yield
        spy.send_signal(signal.SIGINT)
        spy.communicate()


CASES = {
    "nothing more": {},
    "lines": {"lines": True},
    "py-spy --nonblocking": {"peer": py_spy},
    "pyinstrument": {"peer": lambda: pyinstrument.Profiler(interval=1 / RATE)},
    "torch.profiler with_stack": {"peer": lambda: torch.profiler.profile(with_stack=True)},
}


def print_costs(title):
    mean_step_s(make_step(50))
    step = make_step(round(50 * STEP_S / mean_step_s(make_step(50))))
    rounds = [
        {name: mean_step_s(step, **case) for name, case in CASES.items()} for _ in range(ROUNDS)
    ]
    print(f"{title}, {statistics.median(each['nothing more'] for each in rounds) * 1000:.1f} ms")
    for name in list(CASES)[1:]:
        ratios = [each[name] / each["nothing more"] - 1 for each in rounds]
        low, middle, high = statistics.quantiles(ratios)
        print(f"  {name:<28}{middle:+7.1%}   quartiles {low:+.1%} to {high:+.1%}")


def run_line_mix(*arguments, lines=True):
    """Return its step time, and the largest error of a function's share."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ENABLED": "1", "OUTPUT_DIR": folder, "LINES": str(lines)}
        env = os.environ | {f"XPROF_TAGS_{name}": value for name, value in settings.items()}
        truth = json.loads(subprocess.check_output([sys.executable, LINE_MIX, *arguments], env=env))
        shares = Counter()
        for line in analysis.load(folder)["lines"]:
            shares[line["function"]] += line["share"] * (line["tag"] == "work")
    return truth["step_s"], max(abs(shares[name] - each) for name, each in truth["shares"].items())


def print_truth(title):
    errors = [run_line_mix()[1] for _ in range(8)]
    print(
        f"{title}: the worst share is off by {statistics.median(errors):.1%}, at most {max(errors):.1%}"
    )


def main():
    torch.set_num_threads(1)
    print_costs("With a core to spare")
    print_truth("With a core to spare")
    ratios = [run_line_mix("thread")[0] / run_line_mix("thread", lines=False)[0] for _ in range(5)]
    print(f"With a busy Python thread, the step moves by {statistics.median(ratios) - 1:+.1%}")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print_costs("On one core")
    print_truth("On one core")


if __name__ == "__main__":
    main()

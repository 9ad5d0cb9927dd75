"""What sampling lines costs a training step of 10 ms, beside three peers, and how true it is.

    pip install py-spy pyinstrument
    python benchmarks/lines.py

The model is a stack of small layers, so the step is mostly Python and calls of operators, which is
the worst case for a tracer. This machine's speed changes from second to second, so the cases take
turns of five steps within one window, and a sampler runs only during its own turns.
py-spy and pyinstrument are set to 100 Hz.
"""

import contextlib
import json
import os
import random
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

ROUNDS, STEPS, STEP_S, RATE = 200, 5, 0.01, 100
LINE_MIX = Path(__file__).parents[1] / "tests/jobs/causes/line_mix.py"


def make_step(layers):
    net = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(layers)))
    optimizer, batch = torch.optim.SGD(net.parameters(), 0.0), torch.ones(32, 64)

    def step():
        optimizer.zero_grad()
        net(batch).sum().backward()
        optimizer.step()

    return step


def mean_step_s(prof, step, running=contextlib.nullcontext):
    with running():
        began = time.perf_counter()
        for _ in prof.steps(range(STEPS)):
            step()
        return (time.perf_counter() - began) / STEPS


def find_sampler():
    while True:
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if f'"pid": {os.getpid()},'.encode() in command.read_bytes():
                    return int(command.parent.name)


def cpu_ms(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6


@contextlib.contextmanager
def continued(pid):
    os.kill(pid, signal.SIGCONT)
    yield
    os.kill(pid, signal.SIGSTOP)


def print_costs(title, folder):
    options = ["--nonblocking", "--idle", "--rate", str(RATE), "--output", os.devnull]
    with Profiler(enabled=True, output_dir=folder) as prof:
        prof.start()
        sampler = find_sampler()
        print(f"{title}. The sampler's start takes {cpu_ms(sampler):.0f} ms.")
        step = make_step(50)
        step_s = statistics.median(mean_step_s(prof, step) for _ in range(200))
        step = make_step(round(50 * STEP_S / step_s))
        os.kill(sampler, signal.SIGSTOP)
        cases = {
            "nothing": contextlib.nullcontext,
            "lines": lambda: continued(sampler),
            "pyinstrument": lambda: pyinstrument.Profiler(interval=1 / RATE),
        }
        print_ratios(prof, step, cases, ROUNDS)
        cases = {"nothing": cases["nothing"], "torch.profiler with_stack": with_stack}
        print_ratios(prof, step, cases, ROUNDS // 10)
        # py-spy would catch up on the samples that it has missed while it was stopped.
        command = ["py-spy", "record", "--pid", str(os.getpid()), *options]
        cases = {"nothing": cases["nothing"], "py-spy --nonblocking": lambda: py_spy(command)}
        print_ratios(prof, step, cases, ROUNDS)
        os.kill(sampler, signal.SIGCONT)


def with_stack():
    return torch.profiler.profile(with_stack=True)


@contextlib.contextmanager
def py_spy(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
        if not spy.stdout.readline():
            raise SystemExit("py-spy can't read this process.")
        yield
        spy.kill()


def print_ratios(prof, step, cases, round_count):
    rounds = [
        {
            name: mean_step_s(prof, step, cases[name])
            for name in random.sample(list(cases), len(cases))
        }
        for _ in range(round_count)
    ]
    step_ms = statistics.median(each["nothing"] for each in rounds) * 1000
    for name in list(cases)[1:]:
        added = statistics.median(each[name] / each["nothing"] - 1 for each in rounds)
        print(f"  {name:<28}{added:+7.1%} of {step_ms:.1f} ms")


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
    usual, worst = statistics.median(errors), max(errors)
    print(f"{title}: the worst share is off by {usual:.1%}, and in the worst run by {worst:.1%}")


def main(folder):
    torch.set_num_threads(1)
    print_costs("With a core to spare", folder)
    print_truth("With a core to spare")
    ratios = [run_line_mix("thread")[0] / run_line_mix("thread", lines=False)[0] for _ in range(5)]
    print(f"With a busy Python thread, the step moves by {statistics.median(ratios) - 1:+.1%}")
    time.sleep(21)  # The sampler ends, so that the next one inherits the affinity.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print_costs("On one core", folder)
    print_truth("On one core")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as output_folder:
        main(output_folder)

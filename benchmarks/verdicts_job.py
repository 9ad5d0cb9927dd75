"""One run for `verdicts.py`. Usage: waiting|computing|mixed|workers CHANGE FOLDER"""

import multiprocessing
import sys
import time

import numpy

import xprof_tags

STEPS = 60
WARM_UP = 3
#: The factors for `forward`, and for the other phases.
CHANGES = {"none": (1, 1), "tag-30%": (1.3, 1), "tag-3x": (3, 1), "step-3x": (3, 3)}
MATRIX = numpy.ones((150, 150))


def wait(amount):
    time.sleep(amount * 0.004)


def vectorised(amount):
    for _ in range(round(amount * 10)):
        numpy.sin(MATRIX)


def interpreted(amount):
    sum(range(round(amount * 200_000)))


def train(batches, phases, change, folder):
    forward, others = CHANGES[change]
    amounts = {"forward": forward, "backward": others, "optimizer": others / 2}
    prof = xprof_tags.Profiler(enabled=True, start_step=WARM_UP, output_dir=folder)
    for _ in prof.steps(batches):
        for (name, amount), work in zip(amounts.items(), phases, strict=True):
            with prof.range(name):
                work(amount)
    prof.close()


def main(kind, change, folder):
    if kind == "workers":  # The loop waits for a loader, which computes in another process.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            batches = pool.imap(interpreted, [3.5 * CHANGES[change][1]] * (WARM_UP + STEPS))
            train(batches, (vectorised, wait, interpreted), change, folder)
        return
    phases = {
        "waiting": (wait, wait, wait),
        "computing": (vectorised, vectorised, interpreted),
        "mixed": (vectorised, wait, interpreted),
    }
    train(range(WARM_UP + STEPS), phases[kind], change, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])

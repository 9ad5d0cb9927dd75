"""One run for `verdicts.py`. Usage: waiting|computing|mixed|workers|threads|ranks CHANGE FOLDER"""

import multiprocessing
import os
import sys
import time

import numpy

import xprof_tags

STEPS = 60
WARM_UP = 3
#: The factors for `forward`, and for the other phases.
CHANGES = {"none": (1, 1), "tag-30%": (1.3, 1), "tag-3x": (3, 1), "step-3x": (3, 3)}
MATRIX = numpy.ones((150, 150))
LARGE_MATRIX = numpy.ones((200, 200))


def wait(amount):
    time.sleep(amount * 0.004)


def vectorised(amount):
    for _ in range(round(amount * 10)):
        numpy.sin(MATRIX)


def threaded(amount):
    """BLAS uses a thread for each core, and they spin while they wait for each other."""
    for _ in range(round(amount * 10)):
        LARGE_MATRIX @ LARGE_MATRIX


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


def train_rank(rank, barrier, change, folder):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    train(
        range(WARM_UP + STEPS), (vectorised, interpreted, lambda _: barrier.wait()), change, folder
    )


def main(kind, change, folder):
    if kind == "ranks":  # Each waits for the other at the end of the step.
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(2)
        for rank in range(2):
            context.Process(target=train_rank, args=(rank, barrier, change, folder)).start()
        return
    if kind == "workers":  # The loop waits for a loader, which computes in another process.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            batches = pool.imap(interpreted, [3.5 * CHANGES[change][1]] * (WARM_UP + STEPS))
            train(batches, (vectorised, wait, interpreted), change, folder)
        return
    phases = {
        "waiting": (wait, wait, wait),
        "computing": (vectorised, vectorised, interpreted),
        "mixed": (vectorised, wait, interpreted),
        "threads": (threaded, vectorised, interpreted),
    }
    train(range(WARM_UP + STEPS), phases[kind], change, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])

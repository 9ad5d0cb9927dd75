"""Four short kinds of work in one tag. Prints each one's true share, and the time of a step.

With the argument `thread`, a busy Python thread competes for the GIL.
"""

import hashlib
import json
import random
import sys
import threading
import time

from xprof_tags import Profiler

numbers = [random.random() for _ in range(12_000)]
block = bytes(1_000_000)


def python():
    total = 0
    for number in numbers * 2:
        total += number * number


def holds_gil():
    sorted(numbers)


def releases_gil():
    hashlib.md5(block)


def waits():
    time.sleep(0.001)


def spin():
    while True:
        pass


if "thread" in sys.argv:
    threading.Thread(target=spin, daemon=True).start()
spent = dict.fromkeys((python, holds_gil, releases_gil, waits), 0.0)
prof, steps = Profiler(), 150 if "thread" in sys.argv else 600
for _ in prof.steps(range(steps)):
    with prof.range("work"):
        for part in spent:
            start = time.perf_counter()
            part()
            spent[part] += time.perf_counter() - start
shares = {part.__name__: seconds / sum(spent.values()) for part, seconds in spent.items()}
print(json.dumps({"shares": shares, "step_s": sum(spent.values()) / steps}))

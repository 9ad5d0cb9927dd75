"""Interrupts a busy loop many times. Prints how often, and how many next steps weren't clean."""

import itertools
import random
import signal
import threading

import xprof_tags

signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
prof = xprof_tags.Profiler(enabled=True, backend="nvtx")
steps = itertools.count()
interrupts = unclean = 0
while interrupts < 2000:
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
        while True:
            prof.profile_setup(step := next(steps))
            for _ in range(20):
                with prof.range("outer"), prof.profile_tag(step, "inner"):
                    pass
    except KeyboardInterrupt:
        interrupts += 1
    prof.profile_setup(next(steps))
    with xprof_tags.testing.capture() as records, prof.range("next"):
        unclean += records[0].path != ("next",)

# Closing on another thread would hang if an interrupt had left the lock held.
closer = threading.Thread(target=prof.close, daemon=True)
closer.start()
closer.join(60)
assert not closer.is_alive()
print(interrupts, unclean)

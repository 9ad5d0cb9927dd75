"""Leaves its loop inside two open ranges at step 3. Usage: WAY [--exit-on-error]"""

import os
import signal
import sys
import time

import xprof_tags


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(60)


def raise_interrupt():
    raise KeyboardInterrupt


WAYS = {
    "break": lambda: None,
    "exit": lambda: sys.exit(3),
    "ctrl-c": press_ctrl_c,
    "raise": raise_interrupt,
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
}

leave = WAYS[sys.argv[1]]
if "--exit-on-error" in sys.argv:
    sys.excepthook = lambda *error: sys.exit(130)

prof = xprof_tags.Profiler(enabled=True, start_step=1, stop_step=9)
for step in range(20):
    prof.profile_setup(step)
    prof.profile_tag_push(step, "outer")
    with prof.range("inner"):
        if step == 3:
            leave()
            break
    prof.profile_tag_pop()

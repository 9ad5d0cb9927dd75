"""Meets a fault while it records, then prints its result, 28, and exits with 3. Usage: FAULT"""

import importlib
import os
import resource
import shutil
import signal
import sys

import xprof_tags


def give_up_root():
    """Root may write anywhere, so it becomes another user, once it has imported what it needs."""
    if os.geteuid() == 0:
        from xprof_tags.recorders import cprofile

        for name in ("trace", "lines", "pauses"):
            importlib.import_module(f"xprof_tags.recorders.{name}")
        cprofile.new_profile()
        for name in ("ctypes", "shlex", "socket"):
            importlib.import_module(name)
        os.seteuid(65534)


def handle_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))


def send_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))


def delete_the_folder():
    shutil.rmtree("xprof_out")


def fork():
    if os.fork():
        os.wait()


def nothing():
    pass


#: What each fault does before the loop, and inside a range at step 3.
FAULTS = {
    "read-only": (give_up_root, nothing),
    "full-disk": (nothing, fill_the_disk),
    "deleted-folder": (nothing, delete_the_folder),
    "fork": (nothing, fork),
    "sigterm": (nothing, send_sigterm),
    "handled-sigterm": (handle_sigterm, send_sigterm),
}

before, during = FAULTS[sys.argv[1]]
prof = xprof_tags.Profiler(enabled=True, record="trace,cprofile", stop_step=5)
total = 0
before()
for step, item in prof.steps(range(8)):
    with prof.range("work"):
        total += item
        if step == 3:
            during()
print(total)
sys.exit(3)

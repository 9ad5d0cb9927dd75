"""Forks on a second thread while the window opens, and prints the child's exit status."""

import os
import signal
import sys
import threading
import time

import numpy

import xprof_tags


@xprof_tags.range("decode")
def decode(index):
    return numpy.full(2, index, "float32")


class ForkOnImport:
    """Starts the fork at an import that opening the window makes, and slows the opening down."""

    def find_spec(self, name, *args):
        if name == "xprof_tags.recorders.trace_lines":
            forker.start()
            sys.setprofile(lambda *event: time.sleep(0.0002))


def fork():
    if os.fork() == 0:
        signal.alarm(20)
        decode(0)
        os._exit(0)
    print(os.wait()[1])


forker = threading.Thread(target=fork)
prof = xprof_tags.Profiler(enabled=True)
sys.meta_path.insert(0, ForkOnImport())
prof.profile_setup(0)
sys.setprofile(None)
forker.join()

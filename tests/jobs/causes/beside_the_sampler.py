"""Does what a sampler might disturb, and prints what it saw. Usage: WHAT"""

import gc
import os
import signal
import sys
import threading
import time

from xprof_tags import Profiler


def train(steps=40):
    for _ in prof.steps(range(steps)):
        with prof.range("work"):
            time.sleep(0.01)


def wait_for_all_children():
    prof.start()
    if not os.fork():
        train(3)
        os._exit(0)
    try:
        while True:
            os.wait()
    except ChildProcessError:
        train()


def count_signals():
    received = []
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
        signal.signal(number, lambda number, frame: received.append(number))
    train()
    print(received, sys.getswitchinterval())


def trace_as_a_debugger():
    sys.settrace(tracer := lambda frame, event, argument: tracer)
    train()
    print(sys.gettrace() is tracer, sys.getprofile())


def train_on_another_thread():
    prof.start()
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


def interrupt_a_collection():
    heap = [[index] for index in range(1_000_000)]
    train()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        gc.collect()
        time.sleep(1)
    except KeyboardInterrupt:
        print("interrupted", len(heap))


def get_killed():
    train(80)
    print(os.getpid(), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


prof = Profiler(enabled=True)
globals()[sys.argv[1]]()

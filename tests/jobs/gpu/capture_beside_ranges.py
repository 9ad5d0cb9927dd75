"""Captures CUDA graphs while another thread runs ranges with `sync`. Usage: CASE"""

import sys
import threading

import device
import torch

from xprof_tags import Profiler

case = sys.argv[1]
device.initialize()
prof = Profiler(enabled=True, sync=True)
captures_are_done = threading.Event()


def load():
    with prof.range("load"):
        pass


def keep_loading():
    while not captures_are_done.is_set():
        load()


def load_on_another_thread():
    (loader := threading.Thread(target=load)).start()
    loader.join()


def capture(meanwhile):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        device.work(0.1)
        meanwhile()
    graph.replay()


if case != "opens_the_window":
    prof.profile_setup(0)
if case == "racing":
    sys.setswitchinterval(1e-5)
    threading.Thread(target=keep_loading, daemon=True).start()
    for _ in range(30):
        capture(lambda: None)
    captures_are_done.set()
else:
    capture(load_on_another_thread)
assert not device.IS_SIMULATED or device.counters().event_calls_in_capture == 0
prof.close()

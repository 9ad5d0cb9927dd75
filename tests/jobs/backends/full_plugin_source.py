"""A plug-in for a made-up framework, `toy`, with every capability that the built-in ones have."""

import json
import time
from pathlib import Path

from xprof_tags.backend import Backend


class Layer:
    def __init__(self, **children):
        self.children = children

    def __call__(self):
        for child in self.children.values():
            child()


class ToyProfiler:
    def __init__(self):
        self.events = []

    def begin_range(self, name):
        event = {"ph": "X", "cat": "user", "name": name, "ts": time.time_ns() / 1000}
        return lambda: self.events.append({**event, "dur": 1})

    def stop(self, path):
        Path(path).write_text(json.dumps({"traceEvents": self.events}))


class ToyBackend(Backend):
    def children(self, layer):
        return layer.children if isinstance(layer, Layer) else None

    def start_framework_profiler(self, *, with_gpu):
        return ToyProfiler()

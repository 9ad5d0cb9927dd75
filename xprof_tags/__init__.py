"""One profiling annotation API for PyTorch, PaddlePaddle and MXNet."""

from xprof_tags import colors, testing
from xprof_tags._config import ConfigError
from xprof_tags._profiler import Profiler, current
from xprof_tags.backend import Backend

__version__ = "0.1.0"
__all__ = [
    "Backend",
    "ConfigError",
    "Profiler",
    "annotate",
    "annotate_layers",
    "colors",
    "mark",
    "range",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
    "testing",
]

range = current.range
range_push = current.range_push
range_pop = current.range_pop
range_start = current.range_start
range_end = current.range_end
mark = current.mark
annotate = current.annotate
annotate_layers = current.annotate_layers
del current

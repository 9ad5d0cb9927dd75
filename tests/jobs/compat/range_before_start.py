"""Opens a range before it starts the CUDA profiler, and prints the calls to that profiler."""

import xprof_tags
from xprof_tags.compat import mxnet_nvtx

xprof_tags._nvtx.fallbacks.cuda_profiler = print
with mxnet_nvtx.range("warm-up"):
    print("warm")
mxnet_nvtx.cuda_profiler_start()
mxnet_nvtx.cuda_profiler_stop()

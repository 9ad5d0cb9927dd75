"""Makes the calls of four other annotation APIs, with only the imports changed."""

import xprof_tags as nvtx
from xprof_tags.compat import cuda_bind, monai, mxnet_nvtx

cuda_bind.cuda_profile_start()
cuda_bind.cuda_nvtx_range_push("bind")
with nvtx.range("torch"), monai.Range(), monai.Range("monai"):
    nvtx.mark("mark")
cuda_bind.cuda_nvtx_range_pop()
cuda_bind.cuda_profile_stop()

nvtx.range_push("between")
nvtx.range_pop()

mxnet_nvtx.cuda_profiler_start()
mxnet_nvtx.range_push("mxnet", mxnet_nvtx.CYAN)
with mxnet_nvtx.range("orange"):
    for transform in (monai.RangePush("push"), monai.Mark("here"), monai.RangePop()):
        assert transform(1) == 1
mxnet_nvtx.range_pop()
mxnet_nvtx.cuda_profiler_stop()

"""Makes the calls of `torch.cuda`, the nvtx package and FastSpeech, with other imports."""

from xprof_tags.compat import nvtx as package
from xprof_tags.compat.fastspeech import Nvtx
from xprof_tags.compat.torch_cuda import nvtx, profiler


@Nvtx("decorated")
def decorated():
    with Nvtx("off", enabled=False):
        package.mark("mark", domain="mine", category=1, payload=2.5)


with profiler.profile():
    with nvtx.range("layer {}", 3), package.annotate("block", color="purple", domain="mine"):
        decorated()
    package.push_range("pushed", "rapids")
    package.pop_range()
    nvtx.range_end(nvtx.range_start("torch"))
    package.end_range(package.start_range("package"))
nvtx.mark("after")

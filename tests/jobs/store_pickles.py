"""Pickles every kind of object that the library makes. Usage: store_pickles.py GROUP FILE

GROUP is `plain`, `ported` or a framework. `fixtures/pickles` holds what commit fb0c82f wrote for
each. `ported` came later, and is stored as it was first written.
"""

import pickle
import sys
from pathlib import Path

import xprof_tags
from kits import KITS
from stored_types import Compose, Dataset, Flip, Store, double
from xprof_tags import Profiler
from xprof_tags.compat import cuda_bind, monai, mxnet_nvtx


def plain_objects():
    objects = {"deferred range": xprof_tags.range("deferred", "red")}
    off = Profiler(enabled=False)
    objects |= {"profiler off": off, "idle range": off.range("idle")}
    on = Profiler(
        enabled=True, backend="nvtx", record="none", output_dir="/out", stop_step=7, ranks="0,4-7"
    )
    on.profile_setup(0)
    for _ in range(3):
        with on.range("reused"):
            pass
    muted = Profiler(enabled=False)
    with xprof_tags.testing.capture() as records, on.range("recorded"):
        pass
    return objects | {
        "profiler on": on,
        "profiler muted": muted,
        "live range": on.range("live", "cyan"),
        "reused range": on.range("reused"),
        "tag": on.profile_tag(0, "tag"),
        "muted range": muted.range("muted"),
        "muted function": muted.annotate(double),
        "function": xprof_tags.annotate(double, color="blue"),
        "instance": xprof_tags.annotate(Flip()),
        "dataset": xprof_tags.annotate(Dataset(), "items"),
        "methods": xprof_tags.annotate(Store(), methods=["read", "write"]),
        "chain": xprof_tags.annotate(Compose([Flip(), double]), recursive=True),
        "module call": xprof_tags.range,
        "profiler call": on.range,
        "cuda_bind": (cuda_bind.cuda_profile_start, cuda_bind.cuda_nvtx_range_push),
        "cuda_bind ends": (cuda_bind.cuda_nvtx_range_pop, cuda_bind.cuda_profile_stop),
        "mxnet range": mxnet_nvtx.range("orange"),
        "monai range": monai.Range("monai"),
        "monai instance": monai.Range("flipped")(Flip()),
        "monai chain": Compose([monai.RangePush("pushed"), monai.Mark("m"), monai.RangePop()]),
        "records": records,
        "error": xprof_tags.ConfigError("wrong"),
        "backend": xprof_tags.Backend(),
    }


def ported_objects():
    from xprof_tags.compat import fastspeech, nvtx, torch_cuda

    return {
        "ranges": [
            fastspeech.Nvtx("on"),
            fastspeech.Nvtx("off", enabled=False),
            nvtx.annotate("annotate", "purple", "domain", payload=1),
            torch_cuda.nvtx.range("layer {} {{}}", 3),
        ],
        "function": nvtx.annotate()(double),
        "chain": Compose(
            [monai.RandRangePushd("pushed"), monai.RandMark("m"), monai.RandRangePop()]
        ),
    }


def framework_objects(framework):
    kit = KITS[framework]()
    tagged, backward = kit.net(), kit.net()
    tags = xprof_tags.annotate_layers(tagged)
    xprof_tags.annotate_layers(backward, backward=True)
    objects = {
        "tagged": tagged,
        "tags": tags,
        "backward": backward,
        "annotated": xprof_tags.annotate(kit.net(), "net"),
        "monai": monai.Range("monai")(kit.net()),
    }
    if framework == "torch":
        from xprof_tags.integrations import ignite

        objects["optimizer"] = xprof_tags.annotate(kit.optimizer(kit.net()))
        objects["handler"] = ignite.ProfilerHandler(Profiler(enabled=False))
    return objects


if __name__ == "__main__":
    group, path = sys.argv[1:]
    makers = {"plain": plain_objects, "ported": ported_objects}
    objects = makers[group]() if group in makers else framework_objects(group)
    Path(path).write_bytes(pickle.dumps(objects, protocol=4))

"""Ported scripts, which differ from their originals in their imports."""

import pytest

from support import (
    REQUIRED,
    nsys_events,
    paths,
    python,
    script,
    timeline,
    trace_events,
    under_nsys,
)

PORTED = """
    import xprof_tags as nvtx
    from xprof_tags.compat import cuda_bind, monai, mxnet_nvtx

    cuda_bind.cuda_profile_start()
    cuda_bind.cuda_nvtx_range_push("bind")
    with nvtx.range("torch"), monai.Range(), monai.Range("monai"):
        nvtx.mark("mark")
    cuda_bind.cuda_nvtx_range_pop()
    cuda_bind.cuda_profile_stop()
    nvtx.range_push("between"), nvtx.range_pop()

    mxnet_nvtx.cuda_profiler_start()
    mxnet_nvtx.range_push("mxnet", mxnet_nvtx.CYAN)
    with mxnet_nvtx.range("orange"):
        data = 1
        for transform in (monai.RangePush("push"), monai.Mark("here"), monai.RangePop()):
            assert transform(data) == 1
    mxnet_nvtx.range_pop()
    mxnet_nvtx.cuda_profiler_stop()
"""
TIMELINE = [
    *("<window>", "bind", "bind/torch", "bind/torch/context_1", "bind/torch/context_1/monai"),
    "bind/torch/context_1/monai/!mark",
    *("<window>", "mxnet #FF2AA198", "mxnet/orange", "mxnet/orange/push"),
    "mxnet/orange/push/!here",
]


def test_ported_calls_in_the_built_in_trace(backend):
    python(PORTED, ENABLE_PROFILE=1, XPROF_TAGS_BACKEND=backend)
    assert timeline(events := trace_events()) == TIMELINE
    assert next(event.color for event in events if event.name == "orange") == 0xFFCB4B16


@pytest.mark.nsys
def test_ported_calls_under_nsys(backend, tmp_path):
    path, _ = under_nsys(tmp_path, script(PORTED), XPROF_TAGS_BACKEND=backend)
    assert timeline(nsys_events(path)) == TIMELINE


def test_an_earlier_range_doesnt_start_the_cuda_profiler_for_a_script_that_does_so_itself():
    job = """
        import xprof_tags
        from xprof_tags.compat import mxnet_nvtx
        xprof_tags._fallbacks.cuda_profiler = print
        with mxnet_nvtx.range("warm-up"):
            print("warm")
        mxnet_nvtx.cuda_profiler_start()
        mxnet_nvtx.cuda_profiler_stop()
    """
    assert python(job, ENABLE_PROFILE=1).stdout.split() == ["warm", "Start", "Stop"]


def test_monais_range_takes_a_function_and_numbers_default_names(ranges):
    from xprof_tags.compat.monai import Range

    class Flip:
        def __call__(self, x):
            return -x

        def undo(self, x):
            return -x

    Range.name_counter.clear()
    for each in (*Range(recursive=True)([Flip(), Flip()]), Range()(abs)):
        each(1)
    Range("f", "undo", append_method_name=True)(Flip()).undo(1)
    assert paths(ranges) == ["Flip", "Flip_2", "abs", "f.undo"]


MONAI = """
    import sys, torch
    from monai import data, engines, transforms
    if sys.argv[1] == "monai":
        from monai.handlers import MarkHandler, RangeHandler, RangePopHandler, RangePushHandler
        from monai.transforms import Mark, RangePop, RangePush
        from monai.utils import Range
    else:
        from xprof_tags.compat.monai import Mark, Range, RangePop, RangePush
        from xprof_tags.integrations.ignite import (
            MarkHandler, RangeHandler, RangePopHandler, RangePushHandler
        )

    keys = ("image", "label")
    inner = [transforms.ToTensord(keys), transforms.ToTensord(keys), transforms.Flipd(keys, 0)]
    chain = transforms.Compose([
        RangePush("prepare"),
        Range(recursive=True)(transforms.Compose(inner)),
        Range("cast")(transforms.CastToTyped(keys, torch.float32)),
        Mark("ready"),
        RangePop(),
    ])
    items = [dict.fromkeys(keys, torch.ones(1, 4, 4))] * 4
    net = Range()(torch.nn.Sequential(Range()(torch.nn.Conv2d(1, 1, 1)), Range()(torch.nn.ReLU())))
    trainer = engines.SupervisedTrainer(
        "cpu", 2, data.DataLoader(Range()(data.Dataset(items, chain)), batch_size=2), net,
        Range()(torch.optim.SGD(net.parameters(), 0.1)),
        Range("loss", methods="forward", append_method_name=True)(torch.nn.MSELoss()),
        train_handlers=[
            RangeHandler("Epoch"), RangeHandler("BATCH", "fetch"),
            RangeHandler(("ITERATION_STARTED", "ITERATION_COMPLETED")),
            RangePushHandler("STARTED"), RangePopHandler("COMPLETED"), MarkHandler("EPOCH_STARTED"),
        ],
    )
    with Range():
        trainer.run()
    cached = data.CacheDataset(items[:1], transforms.Compose([Mark("cached")]), progress=False)
    cached[0], cached[0]
"""


@pytest.mark.nsys
@pytest.mark.skipif("hooks" not in REQUIRED, reason="MONAI's own ranges need a CUDA build")
def test_a_monai_training_has_the_same_timeline_with_its_annotations_and_with_ours(
    backend, tmp_path
):
    if backend != "torch":
        pytest.skip("MONAI is for torch")
    job, lines = script(MONAI), []
    for whose in ("monai", "ours"):
        (tmp_path / whose).mkdir()
        events = nsys_events(under_nsys(tmp_path / whose, job, whose)[0])
        lines.append(timeline([event for event in events if event.kind != "own"]))
    assert lines[0] == lines[1]
    assert lines[0].count("context_1/STARTED/Epoch/fetch/Dataset/prepare/Compose/ToTensord_2") == 8
    assert lines[0].count("!cached") == 1

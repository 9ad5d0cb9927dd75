"""Ported scripts, which differ from their originals in their imports."""

import pytest

from support import (
    JOBS,
    NEEDS_CUDA_BUILD,
    OTHER_BACKEND,
    REQUIRED,
    job,
    nsys_events,
    paths,
    timeline,
    trace_events,
    under_nsys,
)

TIMELINE = [
    *("<window>", "bind", "bind/torch", "bind/torch/context_1", "bind/torch/context_1/monai"),
    "bind/torch/context_1/monai/!mark",
    *("<window>", "mxnet #FF2AA198", "mxnet/orange", "mxnet/orange/push"),
    "mxnet/orange/push/!here",
]


def test_ported_calls_in_the_built_in_trace(backend):
    job("compat/ported_calls", ENABLE_PROFILE=1, XPROF_TAGS_BACKEND=backend)
    assert timeline(events := trace_events()) == TIMELINE
    assert next(event.color for event in events if event.name == "orange") == 0xFFCB4B16


@pytest.mark.nsys
def test_ported_calls_under_nsys(backend, tmp_path):
    path, _ = under_nsys(tmp_path, JOBS / "compat/ported_calls.py", XPROF_TAGS_BACKEND=backend)
    assert timeline(nsys_events(path)) == TIMELINE


def test_an_earlier_range_doesnt_start_the_cuda_profiler_for_a_script_that_does_so_itself():
    done = job("compat/range_before_start", ENABLE_PROFILE=1, NVTX_INJECTION64_PATH="a tool")
    assert done.stdout.split() == ["warm", "Start", "Stop"]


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


@pytest.mark.nsys
@pytest.mark.skipif("hooks" not in REQUIRED, reason=NEEDS_CUDA_BUILD)  # for MONAI's own ranges
def test_a_monai_training_has_the_same_timeline_with_its_annotations_and_with_ours(
    backend, tmp_path
):
    if backend != "torch":
        pytest.skip(OTHER_BACKEND)
    program, lines = JOBS / "compat/monai_training.py", []
    for whose in ("monai", "ours"):
        (tmp_path / whose).mkdir()
        events = nsys_events(under_nsys(tmp_path / whose, program, whose)[0])
        lines.append(timeline([event for event in events if event.kind != "own"]))
    assert lines[0] == lines[1]
    assert lines[0].count("context_1/STARTED/Epoch/fetch/Dataset/prepare/Compose/ToTensord_2") == 8
    assert lines[0].count("!cached") == 1

"""Ported scripts, which differ from their originals in their imports."""

import pytest

from support import (
    JOBS,
    NEEDS_CUDA_BUILD,
    OLD_TORCH,
    OTHER_BACKEND,
    REQUIRED,
    is_old_torch,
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
NVTX_TIMELINE = [
    *("<window>", "layer 3", "layer 3/block #FF800080", "layer 3/block/decorated"),
    *("layer 3/block/decorated/!mark #FF0000FF", "pushed #FF7400FF", "~torch", "~package"),
]
PROGRAMS = pytest.mark.parametrize(
    ("program", "expected"), [("ported_calls", TIMELINE), ("ported_nvtx", NVTX_TIMELINE)]
)


@PROGRAMS
def test_ported_calls_in_the_built_in_trace(backend, program, expected):
    job(f"compat/{program}", ENABLE_PROFILE=1, XPROF_TAGS_BACKEND=backend)
    assert timeline(events := trace_events()) == expected
    assert all(event.color == 0xFFCB4B16 for event in events if event.name == "orange")


@pytest.mark.nsys
@PROGRAMS
def test_ported_calls_under_nsys(backend, tmp_path, program, expected):
    path, _ = under_nsys(tmp_path, JOBS / f"compat/{program}.py", XPROF_TAGS_BACKEND=backend)
    assert timeline(nsys_events(path)) == expected


@pytest.mark.parametrize(
    "framework", [pytest.param(n, marks=getattr(pytest.mark, n)) for n in ("torch", "paddle")]
)
def test_ported_calls_are_compiled_with_no_break_and_no_recompile(framework):
    if framework == "torch" and is_old_torch():
        pytest.skip(OLD_TORCH)
    assert job("compat/compiled_calls", framework).returncode == 0
    assert timeline(trace_events()) == ["<window>", "<step 2>", "around", "<step 3>", "around"]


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

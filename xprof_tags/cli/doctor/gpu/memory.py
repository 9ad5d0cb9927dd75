"""Checks the report's memory against tensors of known sizes."""

from __future__ import annotations

from xprof_tags import Profiler
from xprof_tags.cli.doctor.gpu.recording import Recorder
from xprof_tags.cli.doctor.gpu.results import Figure, Trial, near, same
from xprof_tags.cli.doctor.gpu.work import Framework

_MIB = 2**20
_STEPS, _FREED_MIB, _KEPT_MIB = 6, 32, 4
#: An allocator may hand out a block that is this much larger than was asked for.
_MARGIN_MIB = 1


def check(framework: Framework, recorder: Recorder) -> Trial:
    kept = [framework.allocate(_KEPT_MIB * _MIB)]  # The GPU is in use before the first step.

    def step(prof: Profiler) -> None:
        with prof.range("log"):
            kept.append(framework.allocate(_KEPT_MIB * _MIB))
        with prof.range("forward"):
            activations = framework.allocate(_FREED_MIB * _MIB)
        with prof.range("backward"):
            del activations

    recording = recorder.record(step, _STEPS, memory=True)
    memory = recording.report["ranks"][0]["memory"] or {}

    def compare(label: str, expected_mib: int, size: int | None, calls: int = 1) -> Figure:
        measured = None if size is None else size / calls / _MIB
        return near(label, expected_mib, measured, "MiB", _MARGIN_MIB)

    left = {"log": _KEPT_MIB, "forward": _FREED_MIB, "backward": -_FREED_MIB}
    figures = [
        same("source", "allocator", memory.get("kind")),
        *(
            compare(f"{name} leaves", mib, recording.tag(name)["memory_net_bytes"], _STEPS)
            for name, mib in left.items()
        ),
        compare("peak", len(kept) * _KEPT_MIB + _FREED_MIB, memory.get("peak_bytes")),
        same("tag at the peak", "forward", " ".join(memory.get("peak_path") or ())),
    ]
    return Trial(figures, recording.warnings)

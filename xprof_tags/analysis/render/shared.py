"""Sentences and small tables that the terminal's report and the HTML page have in common."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.measure import LineTime, Pass, Rank
from xprof_tags.analysis.measure.gpu import ACTIVITIES, Gpu
from xprof_tags.analysis.measure.memory import Memory
from xprof_tags.analysis.measure.report import SlowStep
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model.text import duration, join, percent, pluralize, quoted, rate, size
from xprof_tags.analysis.model.totals import oddness

#: A rank is odd if a part of its step differs from the median by this share of the step.
ODD_SHARE = 0.05
_MIN_STEPS_FOR_SLOWEST = 200
_ACTIVITY_NAMES = ("compute", "exposed communication", "copies", "idle")


class Cell(NamedTuple):
    text: str
    #: What the page sorts by.
    value: float | None


def rank_heading(rank: Rank) -> str:
    title = rank.label.capitalize() + (f" ({rank.backend})" if rank.backend else "")
    if not rank.has_steps:
        return f"{title}: no steps, so shares are of the whole tagged time"
    (first, last), times = rank.host.first_and_last, rank.times
    clock = " on the device" if rank.device is not None else ""
    rates = "".join(
        f", {rate(work.per_second, unit)}" for unit, work in list(rank.work.items())[:3]
    )
    return (
        f"{title}: {pluralize(rank.host.count, 'step')} ({first} to {last}), "
        f"mean {duration(times.mean_ns)}, median {duration(times.median_ns)}{clock}{rates}"
    )


def answer(rank: Rank) -> str | None:
    """Say in one sentence where most of a step goes."""
    if not rank.has_steps or rank.lacks_true_times:
        return None
    shares = [(rank.times.share(row) or 0, quoted(row.name)) for row in rank.phases]
    shares = sorted([*shares, (rank.times.share(None) or 0, "untagged code")], reverse=True)
    largest = [f"{name} ({share:.0%})" for share, name in shares[:3] if share >= 0.1]
    if not largest:
        return None
    wait = (
        f" The host waits for the device at {entry.line.place}."
        if (entry := rank.longest_wait)
        else ""
    )
    return f"The step's time goes to {join(largest)}.{wait}"


def describe_kept(rank: Rank) -> str | None:
    """Say what the figures of a long run come from."""
    if (run := rank.long_run) is None:
        return None
    if not run.sample_count:
        return "These figures come from the run's totals."
    return (
        f"Means and shares cover the whole run. {run.kept_count:,} steps were kept in full: the "
        f"first, the newest, the slowest, and a sample of {run.sample_count:,} for the findings "
        "and the lines."
    )


def slow_steps(rank: Rank) -> list[SlowStep]:
    """The slowest steps that stand out. In a short run, the findings say all there is of them."""
    if rank.host.count < _MIN_STEPS_FOR_SLOWEST or rank.lacks_true_times:
        return []
    least_ns = max(2 * rank.times.median_ns, rank.times.median_ns + 5 * MIN_COST_NS)
    return [step for step in rank.slowest if step.total_ns >= least_ns]


def describe_slow_step(rank: Rank, step: SlowStep) -> str:
    """Such as ``2.1s on Mar 01 14:02:11, in "data", at data.py:42``."""
    text = duration(step.total_ns)
    if rank.has_wall_clock:
        text += time.strftime(" on %b %d %H:%M:%S", time.localtime(step.start // 10**9))
    return f"{text}, {why}" if (why := citations.why_slow(step)) else text


def odd_ranks(loop: Pass, limit: int) -> list[Rank]:
    """The ranks that differ most from the others, oddest first."""
    ranks = [rank for rank in loop.ranks if rank.has_steps]
    if len(ranks) < 2:
        return []
    on_device = all(rank.device for rank in ranks)
    series = [rank.times if on_device else rank.host for rank in ranks]
    distances = oddness(
        [
            {row and row.path: times.per_step_ns(row) or 0 for row in (*rank.phases, None)}
            for rank, times in zip(ranks, series, strict=True)
        ]
    )
    # A rank that has died, or hangs by itself, has fewer steps or is the only one cut short.
    counts = np.array([rank.host.count for rank in ranks])
    distances = np.maximum(distances, np.abs(counts / np.median(counts) - 1))
    is_cut_short = np.array([rank.cut_short for rank in ranks])
    distances += is_cut_short != (is_cut_short.mean() > 0.5)
    order = np.argsort(-distances, kind="stable")[:limit].tolist()
    return [ranks[index] for index in order if distances[index] >= ODD_SHARE]


def top_lines(rank: Rank) -> list[LineTime]:
    """The lines that have a fiftieth of the rank's time, longest first."""
    tagged_ns = sum(row.total_ns for row in rank.rows if row.parent is None and not row.worker)
    whole_ns = rank.host.step_ns.sum() + rank.outside.total_ns if rank.has_steps else tagged_ns
    return [entry for entry in rank.lines.entries if entry.total_ns >= whole_ns / 50]


def line_cells(rank: Rank, entry: LineTime) -> dict[str, Cell]:
    """What a table says of a line, by heading."""
    where = entry.row.name if entry.row else "(outside)" if entry.is_outside else "(untagged)"
    if entry.worker:
        where = f"worker: {entry.row.name}" if entry.row else "(workers)"
    time_ns = entry.total_ns / max(rank.host.count, 1)
    return {
        "in": Cell(where, None),
        "of it": Cell(f"{entry.share:.0%}", entry.share),
        "per step" if rank.has_steps else "total": Cell(duration(time_ns), time_ns),
    }


def line_note(entry: LineTime) -> str:
    return "waits for the device" if entry.waits_for_device else entry.call or ""


def breakdown_parts(gpu: Gpu) -> list[tuple[str, int, float]]:
    """Return the name, the time and the share of each part of the GPUs' time."""
    return [
        (name, gpu.breakdown[activity], gpu.share(activity) or 0)
        for name, activity in zip(_ACTIVITY_NAMES, ACTIVITIES, strict=True)
    ]


def describe_gpu(gpu: Gpu) -> str:
    if not gpu.span_ns:
        return "the trace has a defect." if gpu.is_faulty else "no work was launched in the steps."
    return ", ".join(f"{name} {percent(share)}" for name, _, share in breakdown_parts(gpu))


def describe_kernels(gpu: Gpu) -> str:
    return (
        f"{pluralize(gpu.kernel_count, 'kernel')}: compute {duration(gpu.compute_ns)}, "
        f"communication {duration(gpu.communication_ns)}. Tensor Cores: "
        f"{percent(gpu.tensor_core_share)} of compute (estimated from kernel names)."
    )


def describe_memory(memory: Memory) -> str:
    kinds = {"allocator": " (GPU allocator)", "resident": " (resident)"}
    text = f"Memory{kinds.get(memory.kind or '', '')}: "
    if len(memory.used):
        text += f"{size(int(memory.used[-1]))} after step {memory.numbers[-1]}; "
    if memory.peak_row is None:
        return f"{text}no tag reached a new peak"
    return f'{text}"{"/".join(memory.peak_row.path)}" sets the peak of {size(memory.peak_bytes)}'


def rank_comparison(loop: Pass, max_phases: int) -> tuple[list[str], list[list[Cell]]]:
    """Return the headings and lines of a table of each rank's mean time per step, by phase."""
    with_steps = [rank for rank in loop.ranks if rank.has_steps]
    on_device = bool(with_steps) and all(rank.device for rank in with_steps)
    series = {rank: rank.times if on_device else rank.host for rank in loop.ranks}
    phase_ns: dict[tuple[str, ...], dict[Rank, float]] = {}
    for rank in with_steps:
        for row in rank.phases:
            if (time_ns := series[rank].per_step_ns(row)) is not None:
                phase_ns.setdefault(row.path, {})[rank] = time_ns
    longest = sorted(phase_ns, key=lambda path: -max(phase_ns[path].values()))[:max_phases]
    paths = [path for path in phase_ns if path in longest]

    headings = ["rank", "steps", "device step" if on_device else "step"]
    headings += [path[-1] for path in paths] + ["GPU busy"] * (loop.gpu is not None)
    lines = []
    for rank, times in series.items():
        name = rank.label.removeprefix("rank ") + " (cut short)" * rank.cut_short
        means_ns = [times.mean_ns if rank.has_steps else None]
        means_ns += [phase_ns[path].get(rank) for path in paths]
        line = [Cell(name, rank.number), Cell(str(times.count), times.count)]
        line += [Cell(duration(time_ns), time_ns) for time_ns in means_ns]
        if rank.gpu:
            line.append(Cell(percent(rank.gpu.busy_share), rank.gpu.busy_share))
        lines.append(line)
    return headings, lines

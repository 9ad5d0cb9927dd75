"""Sentences and small tables that the terminal's report and the HTML page have in common."""

from __future__ import annotations

from typing import NamedTuple

from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import duration, percent, pluralize, size


class Cell(NamedTuple):
    text: str
    #: What the page sorts by.
    value: float | None


def rank_heading(rank: Data) -> str:
    title = f"Rank {rank['rank']}"
    if rank["backend"]:
        title += f" ({rank['backend']})"
    if rank["summed_processes"] > 1:
        title += f", the sum of {rank['summed_processes']} processes"
    steps = rank["steps"]
    if steps is None:
        return f"{title}: no steps, so shares are of the whole tagged time"
    return (
        f"{title}: {pluralize(steps['count'], 'step')} ({steps['first']} to {steps['last']}), "
        f"mean {duration(steps['mean_ns'])}, median {duration(steps['median_ns'])}"
    )


def breakdown_parts(gpu: Data) -> list[tuple[str, int, float]]:
    """Return the name, the time and the share of each part of the GPUs' time."""
    parts = gpu["breakdown"]
    return [
        (name, parts[key], parts[key] / max(parts["span_ns"], 1))
        for name, key in (
            ("compute", "compute_ns"),
            ("exposed communication", "exposed_communication_ns"),
            ("copies", "copy_ns"),
            ("idle", "idle_ns"),
        )
    ]


def describe_gpu(gpu: Data) -> str:
    if not gpu["breakdown"]["span_ns"]:
        return "no work was launched in the steps."
    return ", ".join(f"{name} {percent(share)}" for name, _, share in breakdown_parts(gpu))


def describe_kernels(gpu: Data) -> str:
    return (
        f"{pluralize(gpu['kernels'], 'kernel')}: compute {duration(gpu['compute_ns'])}, "
        f"communication {duration(gpu['communication_ns'])}. Tensor Cores: "
        f"{percent(gpu['tensor_core_share_estimate'])} of compute (estimated from kernel names)."
    )


def describe_memory(rank: Data) -> str:
    memory = rank["memory"]
    kind = {"allocator": " (GPU allocator)", "resident": " (resident)"}.get(memory["kind"], "")
    text = f"Memory{kind}: "
    if memory["steps"]:
        text += f"{size(memory['step_bytes'][-1])} after step {memory['steps'][-1]}; "
    if memory["peak_path"] is None:
        return f"{text}no tag reached a new peak"
    return f'{text}"{"/".join(memory["peak_path"])}" sets the peak of {size(memory["peak_bytes"])}'


def has_device_times(report: Data) -> bool:
    """Return whether every rank with steps has them, so that the ranks can be compared by them."""
    ranks = [rank for rank in report["ranks"] if rank["steps"]]
    return bool(ranks) and all(rank["device"] for rank in ranks)


def rank_comparison(report: Data, max_phases: int) -> tuple[list[str], list[list[Cell]]]:
    """Return the headings and lines of a table of each rank's mean time per step, by phase."""
    ranks = report["ranks"]
    step_counts = {rank["rank"]: rank["steps"]["count"] for rank in ranks if rank["steps"]}
    on_device = has_device_times(report)
    if on_device:
        step_counts = {rank["rank"]: rank["device"]["steps"] for rank in ranks if rank["steps"]}
    step_ns = {
        rank["rank"]: rank["device" if on_device else "steps"]["total_ns"]
        / step_counts[rank["rank"]]
        for rank in ranks
        if rank["steps"]
    }
    # The mean times, by the phase's path and then by rank.
    mean_ns: dict[tuple[str, ...], dict[int, float]] = {
        tuple(phase["path"]): {}
        for rank in ranks
        if rank["plot"]
        for phase in rank["plot"]["phases"]
    }
    for tag in report["tags"]:
        path = tuple(tag["path"])
        if tag["is_phase"] and path in mean_ns and tag["rank"] in step_counts:
            if not on_device:
                mean_ns[path][tag["rank"]] = tag["total_ns"] / step_counts[tag["rank"]]
            elif tag["device_share"] is not None:
                mean_ns[path][tag["rank"]] = tag["device_share"] * step_ns[tag["rank"]]
    longest = sorted(mean_ns, key=lambda path: -max(mean_ns[path].values(), default=0))[:max_phases]
    paths = [path for path in mean_ns if path in longest]

    headings = [
        "rank",
        "steps",
        "device step" if on_device else "step",
        *(path[-1] for path in paths),
    ]
    if report["gpu"]:
        headings.append("GPU busy")
    lines = []
    for rank in ranks:
        number, step_count = rank["rank"], step_counts.get(rank["rank"], 0)
        times = [step_ns.get(number), *(mean_ns[path].get(number) for path in paths)]
        line = [
            Cell(f"{number} (cut short)" if rank["cut_short"] else str(number), number),
            Cell(str(step_count), step_count),
            *(Cell(duration(time_ns), time_ns) for time_ns in times),
        ]
        if rank["gpu"]:
            line.append(Cell(percent(rank["gpu"]["busy_share"]), rank["gpu"]["busy_share"]))
        lines.append(line)
    return headings, lines

"""What the table and the page both show."""

from __future__ import annotations

from itertools import groupby

from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import counted, duration, percent

TIMES = ("total", "self", "mean", "median", "p95", "std")


def longest(tags: list[Data], limit: int) -> list[Data]:
    """About `limit` of one tree's tags, by their time, each with its ancestors."""
    paths: set[tuple[str, ...]] = set()
    for tag in sorted(tags, key=lambda tag: -tag["total_ns"]):
        if len(paths) >= limit:
            break
        paths.update(tuple(tag["path"][: depth + 1]) for depth in range(len(tag["path"])))
    return [tag for tag in tags if tuple(tag["path"]) in paths]


def share(tag: Data) -> float | None:
    value: float | None = tag["span_share"] if tag["step_share"] is None else tag["step_share"]
    return value


def gpu_time(tag: Data) -> int | None:
    return None if tag["gpu_ns"] is None else tag["gpu_ns"] + tag["gpu_other_thread_ns"]


def trees(report: Data) -> list[tuple[Data, bool, list[Data]]]:
    """Each rank, whether these are its workers' tags, and the tags."""
    ranks = {rank["rank"]: rank for rank in report["ranks"]}
    groups = groupby(report["tags"], lambda tag: (tag["rank"], tag["worker"]))
    return [(ranks[number], worker, list(tags)) for (number, worker), tags in groups]


def heading(rank: Data, worker: bool) -> str:
    title = f"Rank {rank['rank']}"
    if worker:
        return f"{title}, in {counted(rank['workers'], 'worker')}"
    title += f" ({rank['backend']})" if rank["backend"] else ""
    if (steps := rank["steps"]) is None:
        return f"{title}: no steps, so shares are of the tagged span"
    return (
        f"{title}: {counted(steps['count'], 'step')} ({steps['first']} to {steps['last']}), "
        f"median {duration(steps['median_ns'])}, mean {duration(steps['mean_ns'])}"
    )


def gpu_sentence(gpu: Data) -> str:
    return (
        f"Busy {percent(gpu['busy_share'])} of the time with {counted(gpu['kernels'], 'kernel')}: "
        f"compute {duration(gpu['compute_ns'])}, communication "
        f"{duration(gpu['communication_ns'])}. Tensor Cores: "
        f"{percent(gpu['tensor_core_share_estimate'])} of compute (an estimate, from the names)."
    )


def side_by_side(report: Data, most: int) -> tuple[list[str], list[list[str]]]:
    """Headings, and a line for each rank with its phases' mean time in a step."""
    times: dict[tuple[str, ...], dict[int, float]] = {}
    for rank in report["ranks"]:
        for phase in rank["plot"]["phases"] if rank["plot"] else ():
            times.setdefault(tuple(phase["path"]), {})
    counts = {rank["rank"]: rank["steps"]["count"] for rank in report["ranks"] if rank["steps"]}
    for tag in report["tags"]:
        if tuple(tag["path"]) in times and not tag["worker"] and tag["rank"] in counts:
            times[tuple(tag["path"])][tag["rank"]] = tag["total_ns"] / counts[tag["rank"]]
    top = sorted(times, key=lambda path: -max(times[path].values()))[:most]
    paths = [path for path in times if path in top]
    headings = ["rank", "steps", "step", *(path[-1] for path in paths)]
    lines = [
        [
            f"{rank['rank']}" + " (cut short)" * rank["cut_short"],
            str(counts.get(rank["rank"], 0)),
            duration(rank["steps"] and rank["steps"]["mean_ns"]),
            *(duration(times[path].get(rank["rank"])) for path in paths),
            *([percent(rank["gpu"]["busy_share"])] if rank["gpu"] else []),
        ]
        for rank in report["ranks"]
    ]
    return headings + ["GPU busy"] * bool(report["gpu"]), lines

"""Content that the terminal table and the HTML page have in common."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import duration, percent, pluralize

#: A tag has each of these under the key with `_ns` appended.
TIME_COLUMNS = ("total", "self", "mean", "median", "p95", "std")


class TagTree(NamedTuple):
    """The tags of one rank's trainer, or those of its workers."""

    rank: Data
    worker: bool
    tags: list[Data]


def tag_trees(report: Data) -> list[TagTree]:
    ranks = {rank["rank"]: rank for rank in report["ranks"]}
    groups = groupby(report["tags"], lambda tag: (tag["rank"], tag["worker"]))
    return [TagTree(ranks[number], worker, list(tags)) for (number, worker), tags in groups]


def longest_tags(tags: list[Data], limit: int) -> list[Data]:
    """Return about `limit` of a tree's longest tags, with their ancestors, in the tree's order."""
    paths: set[tuple[str, ...]] = set()
    for tag in sorted(tags, key=lambda tag: -tag["total_ns"]):
        if len(paths) >= limit:
            break
        paths.update(tuple(tag["path"][: depth + 1]) for depth in range(len(tag["path"])))
    return [tag for tag in tags if tuple(tag["path"]) in paths]


def share(tag: Data) -> float | None:
    """Return the tag's share of the steps or, if there are none, of the tagged span."""
    value: float | None = tag["span_share"] if tag["step_share"] is None else tag["step_share"]
    return value


def gpu_time(tag: Data) -> int | None:
    """Return the time of the kernels that any thread launched during the tag."""
    return None if tag["gpu_ns"] is None else tag["gpu_ns"] + tag["gpu_other_thread_ns"]


def tree_heading(rank: Data, worker: bool) -> str:
    title = f"Rank {rank['rank']}"
    if worker:
        return f"{title}, in {pluralize(rank['workers'], 'worker')}"
    if rank["backend"]:
        title += f" ({rank['backend']})"
    steps = rank["steps"]
    if steps is None:
        return f"{title}: no steps, so shares are relative to the tagged span"
    return (
        f"{title}: {pluralize(steps['count'], 'step')} ({steps['first']} to {steps['last']}), "
        f"median {duration(steps['median_ns'])}, mean {duration(steps['mean_ns'])}"
    )


def describe_gpu(gpu: Data) -> str:
    return (
        f"Busy {percent(gpu['busy_share'])} of the time with "
        f"{pluralize(gpu['kernels'], 'kernel')}: compute {duration(gpu['compute_ns'])}, "
        f"communication {duration(gpu['communication_ns'])}. Tensor Cores: "
        f"{percent(gpu['tensor_core_share_estimate'])} of compute (estimated from kernel names)."
    )


def rank_comparison(report: Data, max_phases: int) -> tuple[list[str], list[list[str]]]:
    """Return the headings and lines of a table of each rank's mean time per step, by phase."""
    ranks = report["ranks"]
    step_counts = {rank["rank"]: rank["steps"]["count"] for rank in ranks if rank["steps"]}
    # The mean times, by the phase's path and then by rank.
    mean_ns: dict[tuple[str, ...], dict[int, float]] = {
        tuple(phase["path"]): {}
        for rank in ranks
        if rank["plot"]
        for phase in rank["plot"]["phases"]
    }
    for tag in report["tags"]:
        path = tuple(tag["path"])
        if path in mean_ns and not tag["worker"] and tag["rank"] in step_counts:
            mean_ns[path][tag["rank"]] = tag["total_ns"] / step_counts[tag["rank"]]
    longest = sorted(mean_ns, key=lambda path: -max(mean_ns[path].values()))[:max_phases]
    paths = [path for path in mean_ns if path in longest]

    headings = ["rank", "steps", "step", *(path[-1] for path in paths)]
    if report["gpu"]:
        headings.append("GPU busy")
    lines = []
    for rank in ranks:
        number = rank["rank"]
        line = [
            f"{number} (cut short)" if rank["cut_short"] else str(number),
            str(step_counts.get(number, 0)),
            duration(rank["steps"]["mean_ns"] if rank["steps"] else None),
            *(duration(mean_ns[path].get(number)) for path in paths),
        ]
        if rank["gpu"]:
            line.append(percent(rank["gpu"]["busy_share"]))
        lines.append(line)
    return headings, lines

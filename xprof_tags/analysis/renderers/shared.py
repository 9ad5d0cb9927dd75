"""Content that the terminal table and the HTML page have in common."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import duration, percent, pluralize, size

#: A tag has each of these under the key with `_ns` appended.
TIME_COLUMNS = ("total", "self", "mean", "median", "p95", "std")


class TagTree(NamedTuple):
    """The tags of one rank's trainer, or those of its workers."""

    rank: Data
    worker: bool
    tags: list[Data]

    @property
    def on_device(self) -> bool:
        """Whether the tags' order and shares are by device time."""
        return self.rank["device"] is not None and not self.worker


def tag_trees(ranks: list[Data], tags: list[Data]) -> list[TagTree]:
    by_number = {rank["rank"]: rank for rank in ranks}
    groups = groupby(tags, lambda tag: (tag["rank"], tag["worker"]))
    return [TagTree(by_number[number], worker, list(group)) for (number, worker), group in groups]


def longest_tags(tree: TagTree, limit: int) -> list[Data]:
    """Return about `limit` of a tree's longest tags, with their ancestors.

    They are in the tree's order or, with device time, in that of their lengths under each parent.
    """

    def shortness(tag: Data) -> tuple[int, int]:
        return -(tag["device_ns"] or 0), -tag["total_ns"]

    longest_first = sorted(tree.tags, key=shortness)
    # Each path's place in that order. An ancestor takes that of its longest descendant, if better.
    places: dict[tuple[str, ...], int] = {}
    for place, tag in enumerate(longest_first):
        if len(places) >= limit:
            break
        for depth in range(len(tag["path"])):
            places.setdefault(tuple(tag["path"][: depth + 1]), place)
    tags = [tag for tag in tree.tags if tuple(tag["path"]) in places]
    if tree.on_device:
        tags.sort(
            key=lambda tag: [places[tuple(tag["path"][: n + 1])] for n in range(len(tag["path"]))]
        )
    return tags


def share(tree: TagTree, tag: Data) -> float | None:
    """Return the tag's share of the steps or, if there are none, of the tagged span."""
    key = "device_share" if tree.on_device else "step_share" if tree.rank["steps"] else "span_share"
    value: float | None = tag[key]
    return value


def tag_headings(tree: TagTree) -> list[str]:
    """Return the headings of the columns that follow a tag's name."""
    gpu = [] if tree.tags[0]["gpu_ns"] is None else ["gpu"]
    if tree.on_device:
        return ["count", "device", "share", *gpu, "host", *TIME_COLUMNS[1:]]
    return ["count", *TIME_COLUMNS, *gpu, "share"]


def tag_cells(tree: TagTree, tag: Data) -> dict[str, str]:
    """Return a tag's cells, by their headings."""
    return {
        "count": str(tag["count"]),
        "device": duration(tag["device_ns"]),
        "share": percent(share(tree, tag)),
        "gpu": duration(_gpu_time(tag)),
        "host": duration(tag["total_ns"]),
        **{column: duration(tag[f"{column}_ns"]) for column in TIME_COLUMNS},
    }


def untagged_cells(tree: TagTree) -> dict[str, str]:
    """Return the cells of the line for the steps' time outside all tags, if there is one."""
    steps = tree.rank["steps"]
    if tree.worker or steps is None or not steps["total_ns"]:
        return {}
    totals = tree.rank["device"] or steps
    return {
        "device": duration(totals["untagged_ns"]),
        "share": percent(totals["untagged_ns"] / totals["total_ns"]),
        "host": duration(steps["untagged_ns"]),
        "total": duration(steps["untagged_ns"]),
    }


def clock_note(tree: TagTree) -> str | None:
    """Say which clock the tree's shares are on, if the process used a device."""
    device, steps = tree.rank["device"], tree.rank["steps"]
    if not tree.on_device:
        is_doubtful = tree.rank["host_times_only"] and not tree.worker
        return (
            "These are host times, which include waits. sync=True gives true ones."
            if is_doubtful
            else None
        )
    note = f"By device time, from {device['source']}"
    if steps and device["steps"] < steps["count"]:
        note += f" in {device['steps']:,} of the {steps['count']:,} steps"
    return f'{note}. From "host" on, the columns are host times.'


def _gpu_time(tag: Data) -> int | None:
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


def rank_comparison(report: Data, max_phases: int) -> tuple[list[str], list[list[str]]]:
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
        if path in mean_ns and not tag["worker"] and tag["rank"] in step_counts:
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
        number = rank["rank"]
        line = [
            f"{number} (cut short)" if rank["cut_short"] else str(number),
            str(step_counts.get(number, 0)),
            duration(step_ns.get(number)),
            *(duration(mean_ns[path].get(number)) for path in paths),
        ]
        if rank["gpu"]:
            line.append(percent(rank["gpu"]["busy_share"]))
        lines.append(line)
    return headings, lines

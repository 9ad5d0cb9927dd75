"""The report as plain data. `--format json` prints it, and the other renderers draw it."""

from __future__ import annotations

from typing import Any

import numpy as np

from xprof_tags import colors
from xprof_tags.analysis.summary import Rank, Row, Summary

SCHEMA = 1
Data = dict[str, Any]


def build(summary: Summary) -> Data:
    ranks = [_rank(rank) for rank in summary.ranks]
    return {
        "schema": SCHEMA,
        "steps": next((rank["steps"] for rank in ranks if rank["steps"]), None),
        "tags": [_tag(row, rank) for rank in summary.ranks for row in rank.rows],
        "gpu": None,
        "findings": [],
        "ranks": ranks,
        "files": list(dict.fromkeys(process.path for process in summary.trace.processes)),
        "warnings": summary.trace.warnings,
    }


def identity(row: Row) -> Data:
    key = row.key
    return {"name": key.path[-1], "path": list(key.path), "rank": key.rank, "worker": key.worker}


def _tag(row: Row, rank: Rank) -> Data:
    color = colors.for_name(row.key.path[-1]) if row.color is None else row.color
    return {
        **identity(row),
        "count": row.count,
        "total_ns": row.total_ns,
        "self_ns": row.self_ns,
        "mean_ns": row.total_ns / row.count,
        "median_ns": row.median_ns,
        "p95_ns": row.p95_ns,
        "std_ns": row.std_ns,
        "step_share": row.share if len(rank.step_ns) else None,
        "span_share": None if len(rank.step_ns) else row.share,
        "gpu_ns": None,
        "gpu_other_thread_ns": None,
        "color": f"#{color:06X}",
    }


def _rank(rank: Rank) -> Data:
    processes = [part.timeline.process for part in rank.trainers or rank.workers]
    steps = None
    if len(took := rank.step_ns):
        steps = {
            "count": len(took),
            "total_ns": int(took.sum()),
            "mean_ns": float(took.mean()),
            "median_ns": float(np.median(took)),
            "untagged_ns": int(rank.untagged_ns.sum()),
            "first": int(rank.step_numbers.min()),
            "last": int(rank.step_numbers.max()),
        }
    return {
        "rank": rank.number,
        "host": processes[0].host,
        "backend": processes[0].backend,
        "workers": len({part.timeline.process.pid for part in rank.workers}),
        "cut_short": any(part.timeline.process.cut_short for part in rank.trainers),
        "steps": steps,
    }

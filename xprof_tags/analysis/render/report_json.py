"""Exports a report in schema 1, whose keys stay. docs/reference/formats.md lists them."""

from __future__ import annotations

from typing import Any

from xprof_tags.analysis import findings
from xprof_tags.analysis.measure import Pass, Rank, Report, Row
from xprof_tags.analysis.measure.gpu import Gpu
from xprof_tags.analysis.measure.memory import Memory
from xprof_tags.analysis.model import Activity, Hang, metrics
from xprof_tags.analysis.render import plots

SCHEMA = 1
Data = dict[str, Any]


def build(report: Report) -> Data:
    whole, palette = report.whole, plots.Palette([report.whole])
    return {
        "schema": SCHEMA,
        "steps": _steps_of_lowest_rank(whole),
        "passes": [
            {"name": each.name, "steps": _steps_of_lowest_rank(each)}
            for each in report.passes
            if each.name is not None
        ],
        "tags": tags(report),
        "throughput": next((_throughput(rank) for rank in whole.ranks if rank.has_steps), {}),
        "lines": lines(report),
        "gpu": whole.gpu and _gpu(whole.gpu),
        "findings": [
            finding.as_json() for each in report.passes for finding in findings.find(report, each)
        ],
        "errors": [
            {"rank": rank, **error._asdict(), "path": list(error.path)}
            for rank, error in report.failures
        ],
        "hangs": [_hang(rank, hang) for rank, hang in sorted(report.hangs.items())],
        "ranks": [_rank(rank, palette) for rank in whole.ranks],
        "functions": [function._asdict() for function in report.functions],
        "files": report.trace.files,
        "warnings": report.warnings,
    }


def tags(report: Report) -> list[Data]:
    palette = plots.Palette([report.whole])
    return [_tag(row, rank, palette) for rank in report.whole.ranks for row in rank.rows]


def lines(report: Report) -> list[Data]:
    found = [(entry, rank) for rank in report.whole.ranks for entry in rank.lines.entries]
    return [
        {
            "tag": entry.row and entry.row.name,
            "path": list(entry.row.path) if entry.row else [],
            **entry.line._asdict(),
            "total_ns": round(entry.total_ns),
            "share": entry.share,
            "rank": rank.number,
            "worker": entry.worker,
            "outside": entry.is_outside,
            "call": entry.call,
            "caller": entry.caller and entry.caller._asdict(),
            "samples": len(entry.times),
            "waits_for_device": entry.waits_for_device,
        }
        for entry, rank in sorted(found, key=lambda item: -item[0].total_ns)
    ]


def _throughput(rank: Rank) -> Data:
    return {unit: work.per_second for unit, work in rank.work.items()}


def _hang(rank: int, hang: Hang) -> Data:
    return {
        "rank": rank,
        "step": hang.step,
        "in_step": hang.in_step,
        "waited_ns": hang.waited_ns,
        "path": list(hang.path),
        "open_ns": list(hang.open_ns),
        "line": hang.line and hang.line._asdict(),
        "threads": [
            {"name": name, "stack": [f"{each.file}:{each.line} {each.function}" for each in stack]}
            for name, stack in hang.threads
        ],
    }


def _identity(row: Row, rank: Rank) -> Data:
    return {"name": row.name, "path": list(row.path), "rank": rank.number, "worker": row.worker}


def _tag(row: Row, rank: Rank, palette: plots.Palette) -> Data:
    return {
        **_identity(row, rank),
        "count": row.count,
        "total_ns": row.total_ns,
        "self_ns": row.self_ns,
        "mean_ns": row.mean_ns,
        "median_ns": row.median_ns,
        "p95_ns": row.p95_ns,
        "std_ns": row.std_ns,
        "step_share": row.share if rank.has_steps else None,
        "span_share": None if rank.has_steps else row.share,
        "device_ns": row.device_ns,
        "device_share": row.device_share,
        **{metric.key: row.total_of(metric) for metric in metrics.of_tags()},
        "gpu_ns": rank.gpu and row.gpu_ns,
        "gpu_other_thread_ns": rank.gpu and row.gpu_other_thread_ns,
        "kernels": [entry._asdict() for entry in row.kernels],
        "operators": [entry._asdict() for entry in row.operators],
        "color": palette.of(row),
    }


def _rank(rank: Rank, palette: plots.Palette) -> Data:
    device = rank.device
    return {
        "rank": rank.number,
        "pid": rank.pid,
        "host": rank.host_name,
        "backend": rank.backend,
        "workers": rank.worker_count,
        "cut_short": rank.cut_short,
        "steps": _steps(rank) if rank.has_steps else None,
        "throughput": _throughput(rank),
        "host_times_only": rank.lacks_true_times,
        "device": device
        and {
            "source": device.source,
            "steps": device.count,
            "total_ns": int(device.step_ns.sum()),
            "untagged_ns": int(device.untagged_ns.sum()),
        },
        "memory": rank.memory and _memory(rank.memory),
        "gpu": rank.gpu and _gpu(rank.gpu),
        "operators": [entry._asdict() for entry in rank.operators],
        "garbage_collection_ns": None if rank.long_run else int(rank.collections.step_ns.sum()),
        "recompile_ns": None if rank.long_run else int(rank.recompiles.step_ns.sum()),
        "plot": _plot(rank, palette) if rank.has_steps else None,
    }


def _steps_of_lowest_rank(loop: Pass) -> Data | None:
    return next((_steps(rank) for rank in loop.ranks if rank.has_steps), None)


def _steps(rank: Rank) -> Data:
    host = rank.host
    return {
        "count": host.count,
        "step_ns": rank.times.mean_ns,
        "total_ns": int(host.step_ns.sum()),
        "mean_ns": host.mean_ns,
        "median_ns": host.median_ns,
        "untagged_ns": int(host.untagged_ns.sum()),
        "outside_ns": rank.outside.host_ns,
        "first": host.first_and_last[0],
        "last": host.first_and_last[1],
        "kept": rank.long_run.kept_count if rank.long_run else host.count,
        "slowest": [
            {
                "step": step.number,
                "total_ns": step.total_ns,
                "start_ns": step.start if rank.has_wall_clock else None,
                "path": None if step.path is None else list(step.path),
                "cause": step.cause,
                "line": step.line and step.line._asdict(),
            }
            for step in rank.slowest
        ],
    }


def _plot(rank: Rank, palette: plots.Palette) -> Data:
    plot = plots.of_steps(rank)
    phases = [
        {**_identity(row, rank), "color": palette.of(row), "ns": times}
        for row, times in plot.phases.items()
    ]
    return {**plot._asdict(), "phases": phases}


def _memory(memory: Memory) -> Data:
    steps, used = plots.of_memory(memory)
    return {
        "kind": memory.kind,
        "peak_bytes": memory.peak_bytes,
        "peak_path": memory.peak_row and list(memory.peak_row.path),
        "steps": steps,
        "step_bytes": used,
    }


def _gpu(gpu: Gpu) -> Data:
    return {
        "kernels": gpu.kernel_count,
        "kernel_ns": gpu.compute_ns + gpu.communication_ns,
        "compute_ns": gpu.compute_ns,
        "communication_ns": gpu.communication_ns,
        "busy_share": gpu.busy_share,
        "breakdown": {
            "span_ns": gpu.span_ns,
            "compute_ns": gpu.breakdown[Activity.COMPUTE],
            "exposed_communication_ns": gpu.breakdown[Activity.COMMUNICATION],
            "copy_ns": gpu.breakdown[Activity.COPY],
            "idle_ns": gpu.breakdown[Activity.IDLE],
        },
        "tensor_core_share_estimate": gpu.tensor_core_share,
        "top_kernels": [entry._asdict() for entry in gpu.top_kernels],
    }

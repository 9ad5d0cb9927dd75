"""Exports a comparison in schema 1, whose keys stay. docs/reference/formats.md lists them."""

from __future__ import annotations

import math
from typing import TypeVar

from xprof_tags.analysis.diff.comparison import (
    Comparison,
    LineChange,
    StepChange,
    StepFigures,
    TagChange,
    Times,
    Verdict,
    WorkChange,
)
from xprof_tags.analysis.model import Place
from xprof_tags.analysis.render.report_json import SCHEMA, Data

Figures = TypeVar("Figures", StepFigures, Times)


def build(comparison: Comparison) -> Data:
    steps = [(step, each.name) for each in comparison.passes for step in each.steps]
    answer = max(steps, key=lambda item: item[0].importance, default=None)
    return {
        "schema": SCHEMA,
        "step": answer and _step(*answer),
        "ranks": [_step(*item) for item in steps],
        "tags": [_tag(tag, each.name) for each in comparison.passes for tag in each.tags],
        "warnings": comparison.warnings,
    }


def _verdict(verdict: Verdict) -> Data:
    has_ratio = verdict.is_a_change and 0 < verdict.net_ratio < math.inf
    net_ratio = float(verdict.net_ratio) if has_ratio else None
    return {
        "verdict": verdict.word,
        "doubt": verdict.doubt and verdict.doubt.value,
        "net_ratio": net_ratio,
    }


def _step(step: StepChange, pass_name: str | None) -> Data:
    entry: Data = {
        "pass": pass_name,
        "rank": step.rank,
        "before_rank": step.before_rank,
        "clock": step.clock,
    }
    factor = step.work.ratio if step.work else 1
    for side, figures in (("before", _as_recorded(step.before, factor)), ("after", step.after)):
        entry |= {
            f"{side}_ns": figures.mean_ns,
            f"{side}_median_ns": figures.median_ns,
            f"{side}_p95_ns": figures.p95_ns,
            f"{side}_max_ns": figures.max_ns,
            f"{side}_count": figures.step_count,
            f"{side}_run_queue_ns": figures.run_queue_ns,
            f"{side}_stall_period": figures.stall_period,
            f"{side}_left_out": figures.left_out,
        }
    outside_ns = {
        "before_ns": _as_recorded(step.before, factor).outside_ns,
        "after_ns": step.after.outside_ns,
    }
    return {
        **entry,
        "ratio": step.ratio and step.ratio * factor,
        "work": step.work and _work(step.work),
        **_verdict(step.verdict),
        "machine_known": step.machine_known,
        "line": step.line and _line(step.line, factor),
        "untagged": _times(step.untagged),
        "outside": outside_ns | _verdict(step.outside),
    }


def _as_recorded(figures: Figures, factor: float) -> Figures:
    """The verdicts are for the same work, but the times and their ratios are the runs' own."""
    times = {key: ns for key, ns in figures._asdict().items() if key.endswith("_ns") and ns}
    undone: Data = {key: ns / factor for key, ns in times.items()}
    return figures._replace(**undone)


def _work(work: WorkChange) -> Data:
    return {
        "unit": work.unit,
        **{f"before_{key}": value for key, value in work.before._asdict().items()},
        **{f"after_{key}": value for key, value in work.after._asdict().items()},
    }


def _line(change: LineChange, factor: float) -> Data:
    times = {"before_ns": change.before_ns / factor or None, "after_ns": change.after_ns}
    return {**change.line._asdict(), "path": list(change.path), "worker": change.worker, **times}


def _times(tag: TagChange) -> Data:
    entry: Data = {
        "clock": tag.clock,
        "ratio": tag.ratio and tag.ratio * tag.work_ratio,
        **_verdict(tag.verdict),
    }
    for side, times in (("before", _as_recorded(tag.before, tag.work_ratio)), ("after", tag.after)):
        entry |= {
            f"{side}_ns": times.median_ns,
            f"{side}_host_ns": times.host_median_ns,
            f"{side}_mean_ns": times.mean_ns,
        }
    return entry


def _tag(tag: TagChange, pass_name: str | None) -> Data:
    return {
        "name": tag.name,
        "path": list(tag.path),
        "rank": tag.rank,
        "worker": tag.worker,
        "pass": pass_name,
        "before_path": tag.before_path and list(tag.before_path),
        "is_phase": tag.is_phase,
        "is_outside": tag.place is Place.OUTSIDE_STEPS,
        **_times(tag),
        **{
            f"{side}_operators": [{"name": name, "step_ns": ns} for name, ns in times.operators]
            for side, times in (("before", tag.before), ("after", tag.after))
        },
    }

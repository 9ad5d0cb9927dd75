"""Compares two runs: the whole step, and each tag.

`pairing` decides what is compared with what, and `stalls` which steps count. `load` and `machine`
bound what the machine could explain, `verdicts` judges the rest, and `entries` writes it down.
"""

from __future__ import annotations

from xprof_tags.analysis.diff import caveats, entries, load, pairing
from xprof_tags.analysis.diff.verdicts import MIN_CHANGE_OF_STEP, Rules
from xprof_tags.analysis.report import SCHEMA, Data
from xprof_tags.analysis.summary import Summary

#: The smallest relative change that counts, unless `--fail-slower` asks for a smaller one.
TOLERANCE = 0.1


def compare(before: Summary, after: Summary, tolerance: float = TOLERANCE) -> Data:
    """Return the data that `xprof-tags diff --format json` prints."""
    rank_pairs = pairing.pair_ranks(before, after)
    rules = Rules(
        tolerance,
        rank_count=max(sum(all(pair) for pair in rank_pairs), 1),
        tag_count=max(_count_large_tags(before), _count_large_tags(after), 1),
        contentions=(_highest_contention(before), _highest_contention(after)),
    )
    steps: list[Data] = []
    tags: list[Data] = []
    for ranks in rank_pairs:
        rows = pairing.pair_rows(ranks)
        if ranks.before and ranks.after:
            comparison = entries.RankComparison(ranks.before, ranks.after, rules)
            steps.append(comparison.step_entry(rows))
            tags += map(comparison.tag_entry, rows)
        elif rank := ranks.before or ranks.after:
            tags += [entries.unpaired_tag_entry(rank, pair) for pair in rows]
    return {
        "schema": SCHEMA,
        "step": max(steps, key=_importance, default=None),
        "ranks": steps,
        "tags": tags,
        "warnings": caveats.of_runs(before, after, rank_pairs) + caveats.of_verdicts(steps, tags),
    }


def _count_large_tags(run: Summary) -> int:
    """Count the tags that are large enough to get a verdict other than `same`."""
    return sum(
        row.share is None or max(row.share, row.device_share or 0) >= MIN_CHANGE_OF_STEP
        for row in run.rows
    )


def _highest_contention(run: Summary) -> float:
    return max(map(load.contention, run.ranks), default=0)


def _importance(step: Data) -> tuple[float, bool, float]:
    """Put first the rank that slowed most, or else the slowest, which the others wait for."""
    slowdown = (step["net_ratio"] or float("inf")) if step["verdict"] == "slower" else 0
    longest_ns = max(step["before_ns"] or 0, step["after_ns"] or 0)
    return slowdown, caveats.has_enough_steps(step), longest_ns


def why_nothing_was_judged(diff: Data) -> str | None:
    """Return the reason if the diff could test nothing, or else None."""
    return caveats.why_nothing_was_judged(diff["ranks"])


def is_slower_than(entry: Data, threshold: float) -> bool:
    """Return whether a step or a tag is slower by more than the fraction `threshold`."""
    ratio = entry["net_ratio"]
    return entry["verdict"] == "slower" and (ratio is None or ratio > 1 + threshold)


def paths_slower_than(diff: Data, threshold: float) -> list[str]:
    """Return the paths of the tags that are slower by more than the fraction `threshold`."""
    paths = ["/".join(tag["path"]) for tag in diff["tags"] if is_slower_than(tag, threshold)]
    return list(dict.fromkeys(paths))  # Several ranks may have the same path.

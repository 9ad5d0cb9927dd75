"""Prints a diff for a terminal: the answer, then the whole step, then the tags."""

from __future__ import annotations

from typing import TextIO

from xprof_tags.analysis.diff import caveats, verdicts
from xprof_tags.analysis.renderers.terminal import MAX_TAGS_WITH_TOP_LIST, SHOW_ALL_HINT, Printer
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import cut_middle, duration, join, pluralize

_MAX_TAGS = 30
_MAX_RANKS = 8
_MAX_NAMED_TAGS = 3
_MAX_NAME_WIDTH = 30
_MAX_INDENT = 12
#: A larger change is `same` only because the times are too short to matter.
_TINY_FROM = 0.1
_UNTAGGED = "(untagged)"
_STYLES = {"slower": "bold red", "faster": "bold green"}
#: A word for each doubt in the table, and its explanation below it.
_DOUBTS = {
    verdicts.DOUBT_MACHINE: ("machine", "a slower or busier machine could explain the change"),
    verdicts.DOUBT_TOO_RARE: ("rare", "the tag ran in too few steps"),
    verdicts.DOUBT_HOST_TIMES: ("waits", "the host may have waited here for other tags' work"),
}
_STEP_DOUBTS = {
    None: "The steps vary too much to tell. Record more of them.",
    verdicts.DOUBT_MACHINE: "The machine may have been slower or busier in one of the runs.",
    verdicts.DOUBT_LONG_STEPS: "It is the same but for a warm-up or a few long steps.",
}


def render(diff: Data, out: TextIO, show_all: bool = False) -> None:
    printer = Printer(out, show_all)
    _print_answer(printer, diff)
    if diff["step"] and (diff["step"]["before_count"] or diff["step"]["after_count"]):
        printer.print()
        _print_step(printer, diff["step"])
    if len(diff["ranks"]) > 1:
        printer.print()
        _print_ranks(printer, diff["ranks"])
    rows = _tag_rows(diff)
    if in_steps := [row for row in rows if not _ran_outside_steps(row)]:
        printer.print()
        _print_tags(printer, in_steps)
    if outside := [row for row in rows if _ran_outside_steps(row)]:
        printer.print(f"Outside the steps, and not compared: {_list_names(outside)}.", "dim")


# The answer


def _print_answer(printer: Printer, diff: Data) -> None:
    step = diff["step"]
    if step is None or not caveats.has_enough_steps(step):
        reason = "too few steps to compare" if step else "no rank in common"
        printer.print(f"No verdict: the runs have {reason}.", "bold")
        return
    subject = f"step of rank {step['rank']}" if len(diff["ranks"]) > 1 else "step"
    headline = {
        "slower": f"The {subject} is slower",
        "faster": f"The {subject} is faster",
        "same": f"The {subject} takes the same time",
        "inconclusive": f"The {subject} is inconclusive",
    }[step["verdict"]]
    times = f"{duration(step['before_ns'])} -> {duration(step['after_ns'])}"
    style = _STYLES.get(step["verdict"], "bold")
    printer.print(f"{headline}: {times} on average ({_change(step['ratio'])}).", style)
    if step["verdict"] == "inconclusive":
        printer.print(_STEP_DOUBTS[step["doubt"]])
    elif step["verdict"] != "same":
        if step["ratio"] and step["net_ratio"] and abs(step["ratio"] / step["net_ratio"] - 1) > 0.2:
            net_change = _change(step["net_ratio"])
            printer.print(f"Without waits for a CPU and stray long steps, it is {net_change}.")
        else:  # The phases' means include those, so they could point at the wrong phase.
            _print_cause(printer, step, diff["tags"])
    for verdict in ("slower", "faster"):
        if tags := [tag for tag in diff["tags"] if tag["verdict"] == verdict]:
            printer.print(f"{verdict.capitalize()} tags: {_list_names(tags)}.")


def _list_names(tags: list[Data]) -> str:
    """Name the tags that changed most."""
    names = list(dict.fromkeys(tag["name"] for tag in sorted(tags, key=_importance, reverse=True)))
    listed = [cut_middle(name, _MAX_NAME_WIDTH) for name in names[:_MAX_NAMED_TAGS]]
    if len(names) > len(listed):
        listed.append(f"{len(names) - len(listed):,} more")
    return join(listed)


def _print_cause(printer: Printer, step: Data, tags: list[Data]) -> None:
    """Name the phase whose mean accounts for most of the step's change, if one does."""
    phases = [
        tag
        for tag in tags
        if tag["is_phase"] and tag["clock"] == step["clock"]
        if tag["rank"] == step["before_rank" if tag["verdict"] == "removed" else "rank"]
    ]
    phases.append({**step["untagged"], "name": _UNTAGGED})
    if any(phase["doubt"] == verdicts.DOUBT_HOST_TIMES for phase in phases):
        return
    sign = 1 if step["verdict"] == "slower" else -1
    cause = max(phases, key=lambda phase: sign * _mean_change_ns(phase))
    change_ns = _mean_change_ns(cause)
    step_change_ns = abs(step["after_ns"] - step["before_ns"])
    # Much more than the step's change means that time moved between tags, as in a renaming.
    if 0.5 * step_change_ns < sign * change_ns < 1.5 * step_change_ns:
        name = cut_middle(cause["name"], _MAX_NAME_WIDTH)
        printer.print(f"Most of the change is in {name}: {_signed(change_ns)} a step.")


# The whole step


def _print_step(printer: Printer, step: Data) -> None:
    lines = []
    for name, key in (
        ("mean", "ns"),
        ("median", "median_ns"),
        ("p95", "p95_ns"),
        ("max", "max_ns"),
    ):
        before_ns, after_ns = step[f"before_{key}"], step[f"after_{key}"]
        ratio = after_ns / before_ns if before_ns and after_ns is not None else None
        lines.append([name, duration(before_ns), duration(after_ns), _change(ratio)])
    queue_ns = [step["before_run_queue_ns"], step["after_run_queue_ns"]]
    if None not in queue_ns and max(queue_ns) > 0.05 * min(step["before_ns"], step["after_ns"]):
        lines.append(["mean wait for a CPU", *map(duration, queue_ns), ""])
    lines.append(["steps", f"{step['before_count']:,}", f"{step['after_count']:,}", ""])
    title = "step, device time" if step["clock"] == "device" else "step"
    printer.print_table([title, "before", "after", "change"], lines)
    for side, ordinal in (("before", "first"), ("after", "second")):
        if period := step[f"{side}_stall_period"]:
            printer.print(f"The {ordinal} run has a long step every {period:.0f} steps.", "dim")
        if numbers := list(map(str, step[f"{side}_left_out"])):
            which = f"step {numbers[0]}" if len(numbers) == 1 else f"steps {join(numbers)}"
            printer.print(f"The verdict leaves out the {ordinal} run's long {which}.", "dim")
    if step["verdict"] in _STYLES and not step["machine_known"]:
        printer.print("The verdicts assume that the machine was equally busy in both runs.", "dim")


def _print_ranks(printer: Printer, ranks: list[Data]) -> None:
    chosen = sorted(ranks, key=_importance, reverse=True)[: printer.limit(_MAX_RANKS)]
    shown = sorted(chosen, key=lambda rank: rank["rank"])
    lines = [[f"rank {rank['rank']}", *_comparison_cells(rank)] for rank in shown]
    printer.print_table(["mean step", "before", "after", "change", "verdict"], lines)
    if hidden_count := len(ranks) - len(shown):
        printer.print(f"and {pluralize(hidden_count, 'more rank')} {SHOW_ALL_HINT}", "dim")


# The tags


def _tag_rows(diff: Data) -> list[Data]:
    """Return the tags, with a row for the untagged time after each rank's training tags."""
    untagged = [
        {
            **step["untagged"],
            "name": _UNTAGGED,
            "path": [_UNTAGGED],
            "before_path": None,
            "rank": step["rank"],
            "worker": False,
            "before_operators": [],
            "after_operators": [],
        }
        for step in diff["ranks"]
        if step["before_count"] or step["after_count"]
    ]
    rows = diff["tags"] + untagged
    if len(diff["ranks"]) == 1 and diff["step"]["rank"] != diff["step"]["before_rank"]:
        rows = [{**row, "rank": diff["step"]["rank"]} for row in rows]  # They count as one rank.
    return sorted(rows, key=lambda row: (row["rank"], row["worker"]))


def _ran_outside_steps(row: Data) -> bool:
    if row["verdict"] in ("added", "removed"):
        side = "after" if row["verdict"] == "added" else "before"
        return bool(row[f"{side}_mean_ns"] == row[f"{side}_host_ns"] == 0)
    return bool(row["doubt"] == verdicts.DOUBT_OUTSIDE_STEPS)


def _choose_rows(rows: list[Data], count: int) -> list[Data]:
    """Return about `count` rows that changed most, with their parents, in their order."""
    parents: list[int | None] = []
    ancestors: list[int] = []
    for index, row in enumerate(rows):  # They are in depth-first order.
        while ancestors and len(rows[ancestors[-1]]["path"]) >= len(row["path"]):
            ancestors.pop()
        parents.append(ancestors[-1] if ancestors else None)
        ancestors.append(index)
    chosen: set[int] = set()
    for start in sorted(range(len(rows)), key=lambda each: _importance(rows[each]), reverse=True):
        if len(chosen) >= count:
            break
        current: int | None = start
        while current is not None and current not in chosen:
            chosen.add(current)
            current = parents[current]
    return [rows[index] for index in sorted(chosen)]


def _print_tags(printer: Printer, rows: list[Data]) -> None:
    shown = _choose_rows(rows, printer.limit(_MAX_TAGS))
    hidden_count = len(rows) - len(shown)
    on_device = any(row["clock"] == "device" for row in rows)
    has_ranks = len({row["rank"] for row in rows}) > 1
    lines = [
        [
            _indented_name(row),
            *([str(row["rank"])] if has_ranks else []),
            *_comparison_cells(row),
            *([_host_cell(row)] if on_device else []),
        ]
        for row in shown
    ]
    headings = ["tag", *["rank"] * has_ranks, "before", "after", "change", "verdict"]
    printer.print(f"Median {'device time' if on_device else 'time'} per step", "bold")
    printer.print_table(headings + ["host time"] * on_device, lines)
    if hidden_count:
        hidden = pluralize(hidden_count, "tag")
        printer.print(f"and {hidden} with smaller changes {SHOW_ALL_HINT}", "dim")
    for doubt, (word, explanation) in _DOUBTS.items():
        if any(row["doubt"] == doubt for row in shown):
            printer.print(f"? {word}: inconclusive, as {explanation}.", "dim")
    for old, new in dict.fromkeys(filter(None, map(_both_names, rows))):
        printer.print(f"{old} in the first run is paired with {new} in the second.", "dim")
    _print_operators(printer, sorted(shown, key=_importance, reverse=True))


def _print_operators(printer: Printer, rows: list[Data]) -> None:
    with_operators = [row for row in rows if row["before_operators"] or row["after_operators"]]
    for row in with_operators[: printer.limit(MAX_TAGS_WITH_TOP_LIST)]:
        printer.print()
        printer.print(f"Top operators of {row['name']}, per step", "bold", one_line=True)
        for run in ("before", "after"):
            printer.print_top_list(f"  {run}", row[f"{run}_operators"], "step_ns")


def _both_names(row: Data) -> tuple[str, str] | None:
    """Return the row's name in each run, if they differ."""
    before_name = (row["before_path"] or row["path"])[-1]
    return None if before_name == row["name"] else (before_name, row["name"])


def _indented_name(row: Data) -> str:
    name = " -> ".join(_both_names(row) or [row["name"]])
    is_workers_root = row["worker"] and len(row["path"]) == 1
    return "  " * min(len(row["path"]) - 1, _MAX_INDENT) + "workers: " * is_workers_root + name


def _host_cell(row: Data) -> str:
    if row["clock"] == "host":  # It has no device time, so the other columns are the host's.
        return "(host only)"
    return f"{duration(row['before_host_ns'])} -> {duration(row['after_host_ns'])}"


# What steps and tags have in common


def _comparison_cells(entry: Data) -> list[str]:
    verdict = f"? {_DOUBTS[entry['doubt']][0]}" if entry["doubt"] in _DOUBTS else entry["verdict"]
    times = [duration(entry["before_ns"]), duration(entry["after_ns"])]
    # A large ratio of very short times would only draw the eye.
    is_tiny = entry["verdict"] == "same" and abs((entry["ratio"] or 1) - 1) > _TINY_FROM
    return [*times, "tiny" if is_tiny else _change(entry["ratio"]), verdict]


def _importance(entry: Data) -> tuple[bool, float]:
    return entry["verdict"] in _STYLES, abs((entry["after_ns"] or 0) - (entry["before_ns"] or 0))


def _mean_change_ns(tag: Data) -> float:
    return float((tag["after_mean_ns"] or 0) - (tag["before_mean_ns"] or 0))


def _change(ratio: float | None) -> str:
    """Format a ratio as `+25%` or, from twice as long, as `2.5x`."""
    if ratio is None:
        return "-"
    if ratio >= 1.995:
        return f"{ratio:.1f}x" if ratio < 99.95 else f"{ratio:.0f}x"
    return f"{ratio - 1:+.0%}" if abs(ratio - 1) >= 0.005 else "0%"


def _signed(ns: float) -> str:
    return f"{'+' if ns >= 0 else '-'}{duration(abs(ns))}"

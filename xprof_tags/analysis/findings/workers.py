"""Says whether more of a loader's workers would help, or keeping those that it has."""

from __future__ import annotations

import math
import re

from xprof_tags.analysis.findings import cpu
from xprof_tags.analysis.measure import LineTime, Rank
from xprof_tags.analysis.measure.lines import Workers
from xprof_tags.analysis.model import Ints, MachineState

KEEP_WORKERS = "Keep the workers from epoch to epoch, with persistent_workers=True."
#: Workers that are busy for a smaller share of the time aren't what the step waits for.
MIN_BUSY_SHARE = 0.6
_MOST_WORKERS = 32
#: The part of a core that a waiting worker needs, and the part of a step that is worth advice.
_NEED_OF_A_WAITING_WORKER, _MIN_GAIN = 0.25, 0.15
_LOADER_CLASS = re.compile(r"Loader|Iter")


def share_of_restarts(rank: Rank, lost_ns: Ints) -> float | None:
    """Return how much of a loss is in the few steps that start workers, if most of it is.

    `lost_ns` is for the steps after the warm-up.
    """
    starts = rank.starts_processes[rank.times.covered][rank.times.steady]
    share = float(lost_ns[starts].sum() / max(lost_ns.sum(), 1))
    return share if share >= 0.6 and starts.mean() <= 0.5 else None


def waits_for_workers(own: list[LineTime]) -> bool:
    """Whether a tag's longest line is in a loader's own code, and is making no batch."""
    return any(not each.in_loader and _LOADER_CLASS.search(each.call or "") for each in own[:1])


def advise(
    rank: Rank, on_host: list[Rank], own: list[LineTime], share: float, culprit: str | None
) -> str:
    speed_up = f"Speed up or cache {culprit or 'what the loader prepares'}"
    workers, free = rank.lines.workers, _free_cores(rank, on_host)
    if any(entry.in_loader for entry in own[:1]):
        workers = None
    elif workers is None:
        if own and not waits_for_workers(own):
            return f"{speed_up}, or make the batches ahead in a loader's workers."
        if free is not None and free < 0.5:
            return f"{speed_up}. No core is free for more workers."
        return f"{speed_up}, or give the loader more workers."
    elif workers.processes and workers.busy_share < MIN_BUSY_SHARE:
        return (
            "More workers would not help. The time goes into starting them or into passing batches "
            "on: keep them with persistent_workers=True, and send fewer or smaller arrays."
        )

    now = workers.processes if workers else 0
    # How many workers' time the batches take now, and how much of a core such a worker needs.
    load = (workers.processes or workers.threads) * workers.busy_share if workers else share
    enough = min(math.ceil(load / max(1 - share, 0.01)), _MOST_WORKERS)
    if free is None:
        return f"{speed_up}, or give the loader more workers."
    assert rank.machine is not None
    need = _cores_of_a_worker(rank, rank.machine, workers, share)
    usable = rank.machine.usable_cores
    # The machine's figures include idle times, such as the start, in which more cores were free.
    unused = usable - now * need - (1 - share)
    mostly_waits = need <= _NEED_OF_A_WAITING_WORKER  # It gets a CPU also on a busy machine.
    count = min(enough, now + int((unused if mostly_waits else min(free, unused)) / need + 0.5))
    if count <= now or load / count > 1 - _MIN_GAIN:
        neighbours = [each.machine for each in on_host if each.machine]
        if count >= enough:
            return f"{speed_up}."
        if cpu.used_by_others(rank.machine, neighbours) >= 0.5 and unused >= 0.5:
            return f"{speed_up}. Other programs leave no core for more workers."
        return f"{speed_up}. With the job's {cpu.cores(usable)}, more workers would not help."
    if count < enough:
        return f"{speed_up}. Also raise num_workers to {count}, which is all that the cores allow."
    why = " The workers mostly wait, so they may outnumber the cores." * (count > usable)
    return f"Raise num_workers to {count}.{why} Or s{speed_up[1:]}."


def _free_cores(rank: Rank, on_host: list[Rank]) -> float | None:
    """Return this rank's part of the usable cores that nothing runs on, if that is known."""
    if (machine := rank.machine) is None or machine.usable_cores <= 0:
        return None
    if machine.worker_cores_queued >= 0.5 * max(machine.worker_cores_used, 0.2):
        return 0  # Its workers are waiting for a CPU as it is.
    neighbours = [each.machine for each in on_host if each.machine]
    free = machine.usable_cores - cpu.used_by_job(machine)
    if machine.all_cores_used <= machine.all_cores + 1:
        free = min(free, (machine.all_cores - machine.all_cores_used) / len(neighbours))
    return max(free, 0)


def _cores_of_a_worker(
    rank: Rank, machine: MachineState, workers: Workers | None, share: float
) -> float:
    """A worker that mostly waits for a disk or a network needs little of a core."""
    if workers is None or not rank.has_steps:  # The rest of the step uses one core at most.
        need = (machine.cores_used - (1 - share)) / share
    else:
        used = machine.worker_cores_used if workers.processes else machine.thread_cores_used
        need = used * (rank.host.step_ns.sum() + rank.outside.host_ns) / max(workers.busy_ns, 1)
    return 1 if need > 0.6 else max(float(need), 0.1)

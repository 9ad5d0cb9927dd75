"""`straggler` names the rank that the others wait for, and never one that waits."""

import random
import sys

import pytest

from support import JOBS, run
from traces import loop, span, step, write
from xprof_tags import analysis

USUAL = {"data": 2, "forward": 10, "backward": 20, "optimizer": 3}


def train_together(changes, meet_in="backward", ranks=2, skew=0, usual=USUAL):
    """Writes the traces of ranks that wait for each other at the end of one tag.

    `changes` has each slow rank's own times. "-" is untagged time, and "+x" runs between steps.
    """
    rng = random.Random(1)
    plans = [usual | changes.get(rank, {}) for rank in range(ranks)]
    now, groups = [0.0] * ranks, [[] for _ in plans]
    for number in range(20):
        starts, ends = list(now), list(now)
        for name in dict.fromkeys(name for plan in plans for name in plan):
            done = [
                at + plan.get(name, 0) * rng.uniform(1, 1.05)
                for at, plan in zip(now, plans, strict=True)
            ]
            for rank, plan in enumerate(plans):
                end = max(done) if name == meet_in else done[rank]
                if name in plan and name != "-":
                    groups[rank].append(
                        span(name.lstrip("+"), now[rank] + rank * skew, end + rank * skew)
                    )
                now[rank] = end
                ends[rank] = ends[rank] if name.startswith("+") else end
        for rank in range(ranks):
            groups[rank].append(step(number, starts[rank] + rank * skew, ends[rank] + rank * skew))
    return [write(f"{rank}.json", *groups[rank], rank=rank, pid=rank + 1) for rank in range(ranks)]


def straggler(paths):
    found = [each for each in analysis.load(paths)["findings"] if each["id"] == "straggler"]
    return found[0] if found else None


@pytest.mark.parametrize("skew", [0, 5000])
@pytest.mark.parametrize(("ranks", "slow"), [(2, 0), (2, 1), (4, 2)])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": 30}, '"data"'),
        ({"forward": 40}, '"forward"'),
        ({"optimizer": 30}, '"optimizer"'),
        ({"log_images": 40}, '"log_images"'),
        ({"wandb_sync": 40}, '"wandb_sync"'),
        ({"+checkpoint": 40}, '"checkpoint", between steps,'),
        ({"-": 40}, "untagged code"),
    ],
)
def test_ranks_that_meet_in_backward(change, named, ranks, slow, skew):
    found = straggler(train_together({slow: change}, ranks=ranks, skew=skew))
    assert found["evidence"].startswith(f"On rank {slow}, {named} takes")
    assert found["rank"] == slow


@pytest.mark.parametrize("slow", [0, 1])
@pytest.mark.parametrize(
    ("name", "meet_in"),
    [("backward", "optimizer"), ("optimizer", "forward"), ("forward", "optimizer")],
)
def test_the_clock_shows_which_tag_is_the_wait(name, meet_in, slow):
    found = straggler(train_together({slow: {name: 50}}, meet_in))
    assert found["evidence"].startswith(f'On rank {slow}, "{name}" takes')
    assert "cannot tell" not in found["advice"]


@pytest.mark.parametrize("skew", [0, 5000])
def test_a_loader_that_holds_a_broadcast_is_the_wait(skew):
    found = straggler(train_together({0: {"tokenize": 40}}, "data", skew=skew))
    assert found["evidence"].startswith('On rank 0, "tokenize" takes')


def test_with_clocks_that_differ_it_says_what_it_cannot_tell():
    found = straggler(train_together({0: {"forward": 50}}, "optimizer", skew=5000))
    assert 'waiting for "optimizer" on rank 1: the trace cannot tell' in found["advice"]


def test_a_rank_that_is_a_little_slower_in_every_tag():
    layers = {f"layer {name}": 4 for name in "abcdefgh"}
    paths = train_together({1: dict.fromkeys(layers, 7)}, usual=layers | {"backward": 5})
    assert straggler(paths)["evidence"].startswith('On rank 1, the work before "backward" takes')


def test_pipeline_stages_with_tags_of_their_own_are_no_stragglers():
    paths = [loop(f"{r}", [{"data": 1, name: 30}] * 9, rank=r) for r, name in enumerate("ab")]
    assert straggler(paths) is None


def test_ranks_that_do_not_keep_pace_are_not_said_to_wait():
    paths = [loop(f"{r}", [{"forward": ms}] * 9, rank=r) for r, ms in enumerate((10, 30))]
    assert "10ms on the other ranks. " in straggler(paths)["evidence"]


@pytest.mark.torch
def test_only_rank_0_logs_under_torchrun():
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    run(sys.executable, *launcher, JOBS / "analysis/rank0_logs.py", ENABLE_PROFILE=1)
    assert straggler("xprof_out")["evidence"].startswith('On rank 0, "log_images" takes')


def test_two_stragglers_among_many_ranks_give_one_finding():
    for rank in range(70):
        data = 40 if rank in (13, 58) else 1
        steps = [{"data": data, "forward": 10, "all_reduce": 41 - data}] * 12
        loop(f"out/{rank}.json", steps, rank=rank, pid=rank + 1, run_id="a")
    (finding,) = analysis.load("out")["findings"]
    assert (finding["id"], finding["rank"]) == ("straggler", 13)
    assert "It is also slow on rank 58." in finding["evidence"]

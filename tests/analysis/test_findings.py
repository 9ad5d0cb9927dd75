"""Each finding on a trace with that fault planted, and none on a healthy one."""

import random

import pytest

from traces import kineto, loop, span, step, table_lines, write
from xprof_tags import analysis


def steps(count=20, seed=0, **changes):
    noise = random.Random(seed)
    usual = {"data": 2, "forward": 10, "backward": 20, "optimizer": 3, None: 1}
    usual |= {None if name == "untagged" else name: ms for name, ms in changes.items()}
    return [{k: ms * noise.uniform(0.9, 1.3) for k, ms in usual.items()} for _ in range(count)]


def findings(*paths):
    return {f["id"]: f"{f['evidence']} {f['advice']}" for f in analysis.load(paths)["findings"]}


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_run_has_no_findings(seed):
    paths = [loop(f"{rank}.json", steps(seed=10 * seed + rank), rank=rank) for rank in range(4)]
    assert findings(*paths) == findings(kineto("gpu.json", 10, 9)) == {}


def test_data_bound_names_the_slowest_worker_tag():
    inner = span("item", 0, 100), span("decode", 0, 20), span("resize", 20, 95)
    found = findings(loop("a.json", steps(data=40)), write("w.json", *inner, worker=True, pid=2))
    assert list(found) == ["data-bound"]
    assert 'slowest worker tag is "resize"' in found["data-bound"]


def test_a_loader_that_stalls_every_fourth_step_is_data_bound():
    times = [each | {"data": 120 if n % 4 == 3 else 0.1} for n, each in enumerate(steps())]
    assert list(findings(loop("a.json", times))) == ["data-bound"]


def test_neither_a_prefetching_thread_nor_data_parallel_is_data_bound():
    groups = span("load data", 0, 10, tid=2), span("DistributedDataParallel.forward", 0, 10)
    assert findings(write("a.json", step(0, 0, 10), *groups)) == {}


def test_a_prefetching_threads_data_is_not_the_training_threads(cli):
    prefetch = [span("data", 1 + 11 * n, 10 + 11 * n, tid=2) for n in range(8)]
    waits = [
        span("data", 1 + 11 * n, 2 + 11 * n) + span("work", 2 + 11 * n, 12 + 11 * n)
        for n in range(8)
    ]
    path = write("a", *prefetch, *waits, *(step(n, 1 + 11 * n, 12 + 11 * n) for n in range(8)))
    assert findings(path) == {}
    own, others = cli("report", path)[1].split("On other threads")
    assert [table_lines(out)[0].split()[:2] for out in (own, others)] == [
        ["data", "9.1%"],
        ["data", "81.8%"],
    ]


def test_workers_that_run_only_between_steps_are_not_blamed():
    inner = span("augment", 1, 300), span("resize for validation", 5000, 9000)
    found = findings(loop("a.json", steps(data=40)), write("w.json", *inner, worker=True, pid=2))
    assert 'slowest worker tag is "augment"' in found["data-bound"]


def test_a_last_step_that_runs_on_until_exit_ends_with_its_work(cli):
    path = loop("a", [{"work": 10}] * 19 + [{"work": 10, None: 1000}])
    assert findings(path) == {}
    out = cli("report", path)[1]
    assert ("20 steps (0 to 19), mean 10ms" in out, "after the last step" in out) == (True, True)


def test_untagged_time():
    assert list(findings(loop("a.json", steps(untagged=30)))) == ["untagged-time"]


def test_warm_up_gives_the_steady_range_and_causes_no_other_finding():
    path = loop("a.json", steps(1, data=900) + steps(1, untagged=500) + steps(18))
    found = findings(path)
    assert list(found) == ["warm-up"]
    assert "--steps 2:20" in found["warm-up"]
    assert analysis.load(path, steps="2:20")["findings"] == []


@pytest.mark.parametrize(
    "name",
    [
        *("data", "Data loading", "load_batch", "getBatch", "train_loader", "wait for data"),
        *("Dataloader", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "fetch"),
    ],
)
def test_a_loaders_names(name):
    assert list(findings(loop("a", [{name: 30, "forward": 10}] * 8))) == ["data-bound"]


@pytest.mark.parametrize(
    "name",
    [
        *("## sparse_data_dist ##", "fetch_features", "save_data", "data_to_device", "metadata"),
        *("checkpoint_loader", "all_gather data", "batch", "load", "log dataset stats"),
    ],
)
def test_loader_advice_is_only_for_a_loader(name):
    assert findings(loop("a", [{name: 30, "forward": 10}] * 8)) == {}


def test_a_data_tag_that_holds_a_collective_is_no_loader():
    groups = step(0, 0, 10), span("data", 0, 9), span("nccl:all_to_all", 1, 8)
    assert findings(write("a", *groups)) == {}


def test_a_last_step_whose_tag_was_past_the_window_is_not_untagged_time():
    assert findings(loop("a", [{"Training": 50}, {None: 50}])) == {}
    assert list(findings(loop("a", [{None: 50}, {None: 50}]))) == ["untagged-time"]


def test_gpu_idle():
    found = findings(path := kineto("a.json", 10, 2))
    assert list(found) == ["gpu-idle"]
    assert "80.0%" in found["gpu-idle"]
    gpu = analysis.load(path)["gpu"]
    assert (gpu["busy_share"], gpu["tensor_core_share_estimate"]) == (0.2, 1)

"""Tags in worker processes follow the parent's window, and none is lost."""

import pytest

from support import counts, job, problems
from xprof_tags import analysis


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    ("module", "workers"),
    [
        pytest.param("torch.utils.data", "replaced", marks=pytest.mark.torch),
        pytest.param("torch.utils.data", "persistent", marks=pytest.mark.torch),
        pytest.param("paddle.io", "replaced", marks=pytest.mark.paddle),
        pytest.param("paddle.io", "persistent", marks=pytest.mark.paddle),
        pytest.param("mxnet.gluon.data", "default", marks=pytest.mark.mxnet),
    ],
)
def test_data_loaders(module, workers, method):
    job("workers/data_loader", module, method, workers)
    report = analysis.load("xprof_out")
    assert counts(report, worker=True) == {"Items": 240, "Items/decode": 240}
    assert counts(report, worker=False) == {"data": 30}
    assert not problems(report)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("workers", ["persistent", "replaced"])
def test_a_pool_that_is_terminated(method, workers, cli):
    done = job("workers/terminated_pool", method, workers)
    assert not done.stderr
    report = analysis.load("xprof_out")
    assert counts(report, worker=True) == {"decode": 240}
    assert counts(report, worker=False) == {"wait": 3}
    assert "worker" in cli("report", "xprof_out")[1]


def test_a_pool_that_is_forked_before_the_profiler_is_made():
    job("workers/early_pool")
    assert counts(analysis.load("xprof_out"), worker=True) == {"decode": 240}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_trains_is_no_worker(method):
    job("workers/training_children", method)
    report = analysis.load("xprof_out")
    for rank in (0, 1):
        assert counts(report, rank=rank, worker=False) == {"data": 3, "decode": 3}
    assert not report["warnings"]


@pytest.mark.slow
def test_a_fork_on_another_thread_while_the_window_opens():
    assert job("workers/fork_while_opening").stdout == "0\n"

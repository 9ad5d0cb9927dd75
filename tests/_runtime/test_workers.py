"""Tags in worker processes follow the parent's window, and none is lost."""

import pytest

from support import counts, python
from xprof_tags import analysis

HEAD = """
    import multiprocessing, sys, numpy, xprof_tags

    @xprof_tags.range("decode")
    def decode(index):
        return numpy.full(2, index, "float32")

    class Items({base}):
        def __len__(self):
            return 80
        def __getitem__(self, index):
            return decode(index)
"""
#: Four epochs of 80 items. The window holds the middle three, and `start()` opens it.
LOADER = """
    if __name__ == "__main__":
        multiprocessing.set_start_method("{method}", force=True)
        prof = xprof_tags.Profiler(enabled=True, start_step="manual")
        items = prof.annotate(Items())
        {make}
        for epoch in range(5):
            if epoch == 1:
                prof.start()
            if epoch == 4:
                prof.stop()
            assert sum(len(batch) for _, batch in prof.steps(loader)) == 80
"""
TORCH = "DataLoader(items, 8, num_workers=2, persistent_workers={})"
PADDLE = "DataLoader(items, batch_size=8, num_workers=2, persistent_workers={})"


def case(framework, module, method, make):
    return pytest.param(module, method, make, marks=getattr(pytest.mark, framework))


@pytest.mark.parametrize(
    ("module", "method", "make"),
    [
        *(
            case(framework, module, method, make.format(persistent))
            for framework, module, make in (
                ("torch", "torch.utils.data", TORCH),
                ("paddle", "paddle.io", PADDLE),
            )
            for method in ("fork", "spawn")
            for persistent in (False, True)
        ),
        *(
            case("mxnet", "mxnet.gluon.data", method, "DataLoader(items, 8, num_workers=2)")
            for method in ("fork", "spawn")
        ),
    ],
)
def test_data_loaders(module, method, make):
    job = f"\n    from {module} import DataLoader, Dataset" + HEAD.format(base="Dataset")
    python(job + LOADER.format(method=method, make=f"loader = {make}"))
    report = analysis.load("xprof_out")
    assert counts(report, worker=True) == {"Items": 240, "Items/decode": 240}
    assert counts(report, worker=False) == {"data": 30}
    assert not report["warnings"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("tasks", [None, 3], ids=["persistent", "replaced"])
def test_a_pool_that_is_terminated(method, tasks, cli):
    job = f"""
    if __name__ == "__main__":
        prof = xprof_tags.Profiler(enabled=True, start_step=1, stop_step=4)
        with multiprocessing.get_context("{method}").Pool(2, maxtasksperchild={tasks}) as pool:
            for step in range(5):
                prof.profile_setup(step)
                with prof.range("wait"):
                    pool.map(decode, range(80), 10)
    """
    done = python(HEAD.format(base="") + job)
    assert not done.stderr
    report = analysis.load("xprof_out")
    assert counts(report, worker=True) == {"decode": 240}
    assert counts(report, worker=False) == {"wait": 3}
    assert "worker" in cli("report", "xprof_out")[1]


def test_a_pool_that_is_forked_before_the_profiler_is_made():
    job = """
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(decode, range(80))
        with xprof_tags.Profiler(enabled=True) as prof:
            prof.profile_setup(0)
            pool.map(decode, range(240))
    """
    python(HEAD.format(base="") + job)
    assert counts(analysis.load("xprof_out"), worker=True) == {"decode": 240}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_trains_is_no_worker(method):
    job = f"""
    def train(rank):
        import os
        os.environ["RANK"] = str(rank)
        prof = xprof_tags.Profiler(enabled=True, start_step=1)
        for step, item in prof.steps(range(4)):
            decode(item)

    if __name__ == "__main__":
        context = multiprocessing.get_context("{method}")
        ranks = [context.Process(target=train, args=(n,)) for n in (0, 1)]
        [rank.start() for rank in ranks], [rank.join() for rank in ranks]
    """
    python(HEAD.format(base="") + job)
    report = analysis.load("xprof_out")
    for rank in (0, 1):
        assert counts(report, rank=rank, worker=False) == {"data": 3, "decode": 3}
    assert not report["warnings"]


def test_a_fork_on_another_thread_while_the_window_opens():
    job = """
    import os, signal, threading, time

    class Slow:
        def find_spec(self, name, *args):
            if name == "xprof_tags.recorders.files":
                forker.start()
                sys.setprofile(lambda *event: time.sleep(0.0002))

    def fork():
        if os.fork() == 0:
            signal.alarm(20)
            decode(0)
            os._exit(0)
        print(os.wait()[1])

    forker = threading.Thread(target=fork)
    prof = xprof_tags.Profiler(enabled=True)
    sys.meta_path.insert(0, Slow())
    prof.profile_setup(0)
    sys.setprofile(None)
    forker.join()
    """
    assert python(HEAD.format(base="") + job).stdout == "0\n"

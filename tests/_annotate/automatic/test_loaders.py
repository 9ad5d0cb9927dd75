"""`data` holds the whole wait for a batch, also with a subclass or a wrapper of a loader."""

import time
from pathlib import Path

import pytest

from loops import STEP, steps

WORK_S = 0.01


@pytest.fixture(autouse=True)
def _as_the_programs_own_file(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


class Converting:
    """Wraps a loader, as a script does to move or normalise its batches."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for batch in self.source:
            time.sleep(WORK_S)
            yield batch


class Restarting:
    """Wraps a loader, and is its own iterator."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        self.batches = iter(self.source)
        return self

    def __next__(self):
        batch = next(self.batches)
        time.sleep(WORK_S)
        return batch


class Mapping:
    """Returns a built-in iterator, which can't be watched."""

    def __init__(self, source, function):
        self.source, self.function = source, function

    def __iter__(self):
        return map(self.function, self.source)


class Applying(Mapping):
    def __iter__(self):
        for batch in self.source:
            yield self.function(batch)


class Numbers:
    def __iter__(self):
        yield from range(2)


def subclass(loader):
    class Slow(type(loader)):
        def __iter__(self):
            for batch in super().__iter__():
                time.sleep(WORK_S)
                yield batch

    loader.__class__ = Slow
    return loader


@pytest.mark.parametrize("wrap", [Converting, Restarting, subclass])
def test_a_wrappers_own_work_is_data(kit, start, wrap):
    run, net, loader = start(), kit.net(), wrap(kit.loader(3))
    optimizer = kit.optimizer(net)
    for _ in range(2):
        for batch in loader:
            for _ in Numbers():  # It holds no loader, so it gives no batches.
                pass
            kit.train(net, optimizer, batch)
    data = next(row for row in run.report()["tags"] if row["name"] == "data")
    assert data["total_ns"] >= 6 * WORK_S * 1e9
    assert run.outline() == steps(STEP, 6)


def test_a_wrapper_that_returns_a_map(kit, start):
    run, net = start(), kit.net()
    optimizer = kit.optimizer(net)
    for batch in Mapping(kit.loader(3), lambda batch: batch):
        kit.train(net, optimizer, batch)
    assert run.outline() == steps(STEP, 3)


def test_a_model_that_a_wrapper_runs_is_no_data(kit, start):
    run, net, encoder = start(), kit.net(), kit.net()
    optimizer = kit.optimizer(net)
    for batch in Applying(kit.loader(3), lambda batch: (encoder(batch), batch)[1]):
        kit.train(net, optimizer, batch)
    assert run.outline() == steps("data forward forward backward optimizer", 3)


def test_a_trainer_that_yields_is_no_loader(kit, start):
    run, net = start(), kit.net()
    optimizer = kit.optimizer(net)
    list(Applying(kit.loader(3), lambda batch: kit.train(net, optimizer, batch)))
    assert run.outline() == steps(STEP, 3)


def test_the_wrappers_come_off(kit, start):
    before = [vars(each).copy() for each in (Converting, Restarting)]
    run = start()
    list(Restarting(kit.loader(1)))
    assert vars(Converting) != before[0]
    run.profiler.close()
    assert [vars(each) for each in (Converting, Restarting)] == before


@pytest.mark.mxnet
def test_mxnets_iterators_however_they_are_called(start):
    from loops import MXNet

    run, kit = start(), MXNet()

    class Synthetic(kit.mxnet.io.DataIter):
        def __init__(self):
            self.reset()

        def reset(self):
            self.left = 3

        def next(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return kit.tensor()

    net, batches = kit.net(), Synthetic()
    optimizer = kit.optimizer(net)
    for batch in batches:
        kit.train(net, optimizer, batch)
    batches.reset()
    for _ in range(3):
        kit.train(net, optimizer, batches.next())
    assert run.outline() == steps(STEP, 6)


@pytest.mark.torch
def test_dali(start):
    import numpy as np

    from loops import Torch
    from trainer_support import need

    need("nvidia.dali")
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=2, num_threads=1, device_id=None)
    def pipeline():
        return fn.external_source([np.ones((2, 4), "float32")] * 3, cycle="raise")

    run, kit = start(start_step=1), Torch()
    net, batches = kit.net(), DALIGenericIterator(pipeline(), ["x"], auto_reset=True)
    optimizer = kit.optimizer(net)
    for _ in range(2):
        for batch in batches:
            kit.train(net, optimizer, batch[0]["x"])
    assert run.outline() == steps(STEP, 1, 6)

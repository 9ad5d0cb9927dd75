"""Profiles 3 of a loader's 5 epochs. Usage: MODULE START_METHOD persistent|replaced|default"""

# ruff: noqa: E402
import importlib
import multiprocessing
import sys

data = importlib.import_module(sys.argv[1])  # The framework comes first, as in most scripts.

import numpy

import xprof_tags


@xprof_tags.range("decode")
def decode(index):
    return numpy.full(2, index, "float32")


class Items(data.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        return decode(index)


if __name__ == "__main__":
    method, workers = sys.argv[2:]
    multiprocessing.set_start_method(method, force=True)
    options = {} if workers == "default" else {"persistent_workers": workers == "persistent"}
    prof = xprof_tags.Profiler(enabled=True, start_step="manual")
    loader = data.DataLoader(prof.annotate(Items()), batch_size=8, num_workers=2, **options)
    for epoch in range(5):
        if epoch == 1:
            prof.start()
        if epoch == 4:
            prof.stop()
        assert sum(len(batch) for _, batch in prof.steps(loader)) == 80

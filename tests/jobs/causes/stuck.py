"""Stops making steps, in one of several ways. A hang takes 1 second here. Usage: HOW"""

import os
import sys
import time

from xprof_tags import Profiler
from xprof_tags.recorders import hangs

hangs.MIN_WAIT_S = 1
how = sys.argv[1]


def annotated():
    with Profiler(enabled=True) as prof:
        for step, _ in prof.steps(range(9)):
            with prof.range("forward"), prof.range("attention"):
                if step == 5:
                    time.sleep(1.5 if how == "goes-on" else 3600)  # cause: annotated
        with prof.range("checkpoint"):
            time.sleep(0.1)


def ranks():
    import torch

    torch.distributed.init_process_group("gloo")

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 100

        def __getitem__(self, index):
            if index == 20 and os.environ["RANK"] == "1":
                time.sleep(3600)  # cause: ranks
            return torch.ones(4)

    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with Profiler(enabled=True, auto_tag=True):
        for batch in torch.utils.data.DataLoader(Rows()):
            net(batch).sum().backward()
            optimizer.step()


ranks() if how == "ranks" else annotated()

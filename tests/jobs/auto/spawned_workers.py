"""Trains with a spawned worker whose dataset calls a layer, beside a process that does nothing."""

import subprocess
import sys

import torch


class Dataset:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.nn.Linear(2, 2)(torch.ones(2)).detach()


if __name__ == "__main__":
    subprocess.run([sys.executable, "-c", "pass"], check=True)
    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for batch in torch.utils.data.DataLoader(
        Dataset(), num_workers=1, multiprocessing_context="spawn"
    ):
        net(batch).sum().backward()
        optimizer.step()

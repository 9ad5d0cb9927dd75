"""A loader whose worker does N times the work. Usage: gate_loader.py N"""

import sys

import torch

import xprof_tags  # noqa: F401


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 160

    def __getitem__(self, i):
        sum(range(40_000 * int(sys.argv[1])))
        return torch.randn(64, 512)


net = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(3)])
opt = torch.optim.SGD(net.parameters(), 0.0)
for x in torch.utils.data.DataLoader(Data(), batch_size=4, num_workers=1):
    net(x).mean().backward()
    opt.step()

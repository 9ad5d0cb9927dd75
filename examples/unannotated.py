"""An ordinary PyTorch script, which knows nothing of xprof_tags.

xprof-tags run --auto -- python examples/unannotated.py

It has two planted faults, which the report finds: its dataset is slow, and it evaluates too often.
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

device = "cuda" if torch.cuda.is_available() else "cpu"


class Stripes(Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        label = index % 4
        rows = [torch.rand(32) + (row >> label & 1) for row in range(96)]
        return torch.stack(rows).reshape(3, 32, 32), label


model = nn.Sequential(
    *(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
    *(nn.Flatten(), nn.Linear(32, 4)),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)

for epoch in range(3):
    model.train()
    for images, labels in DataLoader(Stripes(640), batch_size=32, shuffle=True):
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    model.eval()
    with torch.no_grad():
        correct = sum(
            (model(images.to(device)).argmax(1).cpu() == labels).sum().item()
            for images, labels in DataLoader(Stripes(320), batch_size=32)
        )
    print(f"epoch {epoch}: accuracy {correct / 320:.0%}")

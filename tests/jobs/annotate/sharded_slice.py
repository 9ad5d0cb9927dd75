"""Annotates a Sequential before or after FSDP2 shards it, slices it, and prints its ranges."""

import sys

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

import xprof_tags

ANNOTATE = {
    "layers": xprof_tags.annotate_layers,
    "call": xprof_tags.annotate,
    "method": lambda model: xprof_tags.annotate(model, methods="forward"),
}

distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
mesh = distributed.init_device_mesh("cpu", (1,))
for annotate in ANNOTATE.values():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    if sys.argv[1] == "before":
        annotate(model)
    fully_shard(model, mesh=mesh)
    if sys.argv[1] == "after":
        annotate(model)
    assert list(model[:2]) == list(model)[:2]
    with xprof_tags.testing.capture() as records:
        model(torch.ones(4)).sum().backward()
    print(len(records))
distributed.destroy_process_group()

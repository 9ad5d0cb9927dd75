"""Six updates of two batches, by the real library. Usage: large_trainers.py megatron|ZERO_STAGE"""

import os
import sys

import torch

net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
optimizer = torch.optim.AdamW([{"params": [weight]} for weight in net.parameters()])


def with_megatron():
    from megatron.core.pipeline_parallel import schedules

    for _ in range(6):
        for _ in range(2):
            output = net(torch.ones(4, 8)) * 2
            gradient = torch.ones_like(output)
            schedules.deallocate_output_tensor(output, True)
            schedules.custom_backward(output, gradient)
        optimizer.step()


def with_deepspeed(stage):
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", DS_ACCELERATOR="cpu")
    import deepspeed

    deepspeed.ops.__compatible_ops__.clear()  # It would compile C++ for a minute.
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": stage},
    }
    engine = deepspeed.initialize(model=net, optimizer=optimizer, config=config)[0]
    for _ in range(12):
        engine.backward(engine(torch.ones(4, 8)).sum())
        engine.step()


with_megatron() if sys.argv[1] == "megatron" else with_deepspeed(int(sys.argv[1]))

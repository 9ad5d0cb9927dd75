"""Trains with MONAI, using its own annotations or their replacements. Usage: monai|ours"""

import sys

import torch
from monai import data, engines, transforms

if sys.argv[1] == "monai":
    from monai.handlers import MarkHandler, RangeHandler, RangePopHandler, RangePushHandler
    from monai.transforms import Mark, RangePop, RangePush
    from monai.utils import Range
else:
    from xprof_tags.compat.monai import Mark, Range, RangePop, RangePush
    from xprof_tags.integrations.ignite import (
        MarkHandler,
        RangeHandler,
        RangePopHandler,
        RangePushHandler,
    )

keys = ("image", "label")
inner = [transforms.ToTensord(keys), transforms.ToTensord(keys), transforms.Flipd(keys, 0)]
chain = transforms.Compose(
    [
        RangePush("prepare"),
        Range(recursive=True)(transforms.Compose(inner)),
        Range("cast")(transforms.CastToTyped(keys, torch.float32)),
        Mark("ready"),
        RangePop(),
    ]
)
items = [dict.fromkeys(keys, torch.ones(1, 4, 4))] * 4
net = Range()(torch.nn.Sequential(Range()(torch.nn.Conv2d(1, 1, 1)), Range()(torch.nn.ReLU())))
trainer = engines.SupervisedTrainer(
    "cpu",
    2,
    data.DataLoader(Range()(data.Dataset(items, chain)), batch_size=2),
    net,
    Range()(torch.optim.SGD(net.parameters(), 0.1)),
    Range("loss", methods="forward", append_method_name=True)(torch.nn.MSELoss()),
    train_handlers=[
        RangeHandler("Epoch"),
        RangeHandler("BATCH", "fetch"),
        RangeHandler(("ITERATION_STARTED", "ITERATION_COMPLETED")),
        RangePushHandler("STARTED"),
        RangePopHandler("COMPLETED"),
        MarkHandler("EPOCH_STARTED"),
    ],
)
with Range():
    trainer.run()

cached = data.CacheDataset(items[:1], transforms.Compose([Mark("cached")]), progress=False)
for _ in range(2):
    cached[0]

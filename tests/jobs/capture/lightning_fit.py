"""Fits with accumulation and validation, until a file named `stop` appears."""

import os

import lightning
import torch

from xprof_tags.integrations.lightning import ProfilerCallback


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        self.trainer.should_stop = os.path.exists("stop")
        return self.net(batch).sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-6)


quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
trainer = lightning.Trainer(
    callbacks=[ProfilerCallback()], max_epochs=-1, accumulate_grad_batches=2, **quiet
)
trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(12, 2), 2), [[torch.ones(1)]])

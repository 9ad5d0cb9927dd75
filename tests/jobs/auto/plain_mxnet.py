"""Two epochs of four batches, in a script that knows nothing of xprof_tags."""

import numpy as np
from mxnet import autograd, gluon

net = gluon.nn.HybridSequential()
net.add(gluon.nn.Dense(8), gluon.nn.Dense(1))
net.initialize()
trainer = gluon.Trainer(net.collect_params(), "sgd")
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(np.ones((8, 4), "float32")), 2)
for _ in range(2):
    for batch in loader:
        with autograd.record():
            loss = gluon.loss.L2Loss()(net(batch), batch[:, :1])
        loss.backward()
        trainer.step(2)

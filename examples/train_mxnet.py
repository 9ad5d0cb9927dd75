"""XPROF_TAGS_SYNC=1 xprof-tags run --steps 10:30 -- python examples/train_mxnet.py

MXNet only queues its work, even on a CPU. Without `sync`, all of it shows in the first range that
waits for a value.
"""

import mxnet
from mxnet import autograd, gluon
from mxnet.gluon import nn

from loop import CLASSES, Classifier, main

mxnet.random.seed(0)
array = mxnet.nd.array if mxnet.__version__.startswith("1.") else mxnet.np.array
model = nn.Sequential()
model.add(nn.Conv2D(16, 3), nn.Activation("relu"), nn.MaxPool2D(2))
model.add(nn.Conv2D(32, 3), nn.Activation("relu"), nn.GlobalAvgPool2D())
model.add(nn.Flatten(), nn.Dense(CLASSES))
model.initialize(mxnet.init.Xavier())
criterion = gluon.loss.SoftmaxCrossEntropyLoss()
trainer = gluon.Trainer(model.collect_params(), "adam", {"learning_rate": 0.01})


def forward(images, labels):
    with autograd.record():
        return criterion(model(array(images)), array(labels, dtype="float32")).mean()


def backward(loss):
    loss.backward()
    return loss.asnumpy().item()


classifier = Classifier(model, forward, backward, lambda: trainer.step(1))
if __name__ == "__main__":
    main(classifier)

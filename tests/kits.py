"""The same few things in each framework, for the tests that run on all three."""

import numpy as np

DATA = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)


class Torch:
    def __init__(self):
        import torch

        self.torch = torch

    def net(self):
        nn = self.torch.nn
        return nn.Sequential(nn.Linear(4, 3), nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))

    def tensor(self, array=DATA):
        return self.torch.as_tensor(array)

    def weights(self, net):
        return dict(net.state_dict())

    def zero(self, net):
        for weight in net.parameters():
            weight.data.zero_()

    def array(self, tensor):
        return tensor.detach().numpy()

    def optimizer(self, net):
        return self.torch.optim.SGD(net.parameters(), 0.1)

    def gradients(self, net):
        net.zero_grad()
        net(self.tensor()).sum().backward()
        return [weight.grad.numpy().copy() for weight in net.parameters()]

    def step(self, optimizer):
        optimizer.step()


class Paddle:
    def __init__(self):
        import paddle

        self.paddle = paddle

    def net(self):
        nn = self.paddle.nn
        return nn.Sequential(nn.Linear(4, 3), nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))

    def tensor(self, array=DATA):
        return self.paddle.to_tensor(array)

    weights = Torch.weights
    step = Torch.step

    def zero(self, net):
        for weight in net.parameters():
            weight.set_value(np.zeros(weight.shape, "float32"))

    def array(self, tensor):
        return tensor.numpy()

    def optimizer(self, net):
        return self.paddle.optimizer.SGD(0.1, net.parameters())

    def gradients(self, net):
        net.clear_gradients()
        net(self.tensor()).sum().backward()
        return [weight.grad.numpy().copy() for weight in net.parameters()]


class MXNet:
    def __init__(self):
        import mxnet

        self.mxnet = mxnet
        self.make = mxnet.nd.array if mxnet.__version__ < "2" else mxnet.np.array

    def net(self):
        nn = self.mxnet.gluon.nn
        net, inner = nn.HybridSequential(), nn.HybridSequential()
        inner.add(nn.Activation("relu"), nn.Dense(2, in_units=3))
        net.add(nn.Dense(3, in_units=4), inner)
        net.initialize(self.mxnet.init.Uniform(1))
        for name, weight in net.collect_params().items():
            if name.endswith("bias"):
                weight.set_data(weight.data() + 1)
        return net

    def tensor(self, array=DATA):
        return self.make(array)

    def weights(self, net):
        return dict(net.collect_params())

    def zero(self, net):
        for weight in net.collect_params().values():
            weight.set_data(weight.data() * 0)

    def array(self, tensor):
        return tensor.asnumpy()

    def optimizer(self, net):
        return self.mxnet.gluon.Trainer(net.collect_params(), "sgd")

    def gradients(self, net):
        with self.mxnet.autograd.record():
            loss = net(self.tensor()).sum()
        loss.backward()
        return [weight.grad().asnumpy() for weight in net.collect_params().values()]

    def step(self, optimizer):
        optimizer.step(1)


KITS = {"torch": Torch, "paddle": Paddle, "mxnet": MXNet}


def same(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))

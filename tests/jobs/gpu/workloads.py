"""For each framework, `work()` queues a large matrix product on the GPU and `wait()` awaits it."""

SHAPE = (8192, 8192)


def torch_workload():
    import torch

    matrix = torch.ones(SHAPE, device="cuda")
    return lambda: matrix @ matrix, torch.cuda.synchronize


def paddle_workload():
    import paddle

    matrix = paddle.ones(list(SHAPE))
    return lambda: matrix @ matrix, paddle.device.synchronize


def mxnet_workload():
    import mxnet

    matrix = mxnet.nd.ones(SHAPE, mxnet.gpu())
    return lambda: mxnet.nd.dot(matrix, matrix), mxnet.nd.waitall


WORKLOADS = {"torch": torch_workload, "paddle": paddle_workload, "mxnet": mxnet_workload}


def warmed_up(framework):
    """Returns the framework's `work` and `wait`, after one call of each."""
    work, wait = WORKLOADS[framework]()
    work()
    wait()
    return work, wait

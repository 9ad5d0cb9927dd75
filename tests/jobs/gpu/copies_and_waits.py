"""An unannotated loop that copies each batch to the GPU, and reads each loss back."""

import device

import xprof_tags

framework = device.framework
device.initialize()
if device.FRAMEWORK == "torch":
    torch = framework

    class KnowsTo(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            assert function.__name__ != "to" or function is torch._C.TensorBase.to
            return super().__torch_function__(function, types, args, kwargs)

    net = torch.nn.PReLU().cuda()
    net.register_forward_hook(lambda *args: device.work(30))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    graphs = []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
    def convert(tensor):
        return tensor.to(torch.float64) + 1

    for batch in torch.utils.data.DataLoader(torch.ones(20, 4)):
        convert(batch.as_subclass(KnowsTo).to(torch.float16).as_subclass(torch.Tensor))
        loss = net(batch.to("cuda").to(torch.float32)).sum()
        loss.backward()
        optimizer.step()
        loss.item()  # the wait
    assert len(graphs) == 1
else:
    for _ in xprof_tags.Profiler().steps(range(20)):  # The simulator can't run MXNet's layers.
        batch = framework.nd.ones((1, 4)).as_in_context(framework.gpu())
        batch.as_in_context(framework.cpu())

"""One of two ranks that train with sharded optimizer state for 4 steps."""

import paddle
from paddle.distributed import fleet

strategy = fleet.DistributedStrategy()
strategy.hybrid_configs = {"dp_degree": 1, "sharding_degree": 2}
fleet.init(is_collective=True, strategy=strategy)
net = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 1))
optimizer = fleet.distributed_optimizer(paddle.optimizer.AdamW(parameters=net.parameters()))
for _ in range(4):
    net(paddle.ones([2, 4])).sum().backward()
    optimizer.step()
    optimizer.clear_grad()

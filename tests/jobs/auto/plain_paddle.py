"""Two epochs of four batches, in a script that knows nothing of xprof_tags."""

import paddle
from paddle import nn

net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = paddle.optimizer.AdamW(0.1, parameters=net.parameters())
loader = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.ones([8, 4])]), batch_size=2)
for _ in range(2):
    for (batch,) in loader():
        nn.MSELoss()(net(batch), batch[:, :1]).backward()
        optimizer.step()
        optimizer.clear_grad()

"""Trains a `to_static` model while a window opens and closes. Usage: paddle_to_static.py ast|sot"""

import json
import sys

import paddle

from loops import Paddle, outline
from xprof_tags import Profiler

kit = Paddle()


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = kit.net()

    def forward(self, batch):
        return self.layers(batch) * 2


def translations(model):
    if sys.argv[1] == "ast":
        return model.forward.get_traced_count()
    from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache

    return OpcodeExecutorCache().translate_count


with Profiler(enabled=True, auto_tag=True, start_step=2, stop_step=4):
    model = paddle.jit.to_static(Net(), full_graph=sys.argv[1] == "ast")
    optimizer, counts = kit.optimizer(model), []
    for batch in kit.loader(7):
        kit.train(model, optimizer, batch)
        counts.append(translations(model))
print(json.dumps({"translations": counts, "outline": outline()}))

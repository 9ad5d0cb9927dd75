"""An unannotated loop with one planted cause of slowness. Usage: FRAMEWORK CAUSE"""

import gc
import json
import sys
import time

from loops import LOOPS

framework, cause = sys.argv[1:]
kit = LOOPS[framework]()
net = kit.net()
optimizer = kit.optimizer(net)


def prepare_sample():
    if cause in ("line", "worker", "spawned"):
        sum(index * index % 7 for index in range(200_000))  # cause: line worker spawned


def main():
    model = net
    options = {"num_workers": int(cause in ("worker", "spawned"))}
    if cause == "spawned":
        options["multiprocessing_context"] = "spawn"
    if cause == "healthy":
        net.register_forward_pre_hook(lambda *args: time.sleep(0.02))
    if cause == "recompile" and framework == "torch":
        model = kit.torch.compile(net, backend="aot_eager", dynamic=False)
    elif cause in ("recompile", "recompile-sot"):
        model = kit.paddle.jit.to_static(net, full_graph=cause == "recompile")
    if cause == "epochs":
        net.register_forward_pre_hook(lambda *args: time.sleep(0.02))
        loader = kit.loader(10, num_workers=1, worker_init_fn=lambda _: time.sleep(0.2))
        for _ in range(5):
            for batch in loader:
                kit.train(net, optimizer, batch)
        return None
    heap = [[index] for index in range(2_000_000 * (cause == "gc"))]
    weights = [index / 7 for index in range(30_000)]
    for step, batch in enumerate(kit.loader(50, prepare_sample, **options)):
        if cause.startswith("recompile"):
            batch = batch.tile([1] * (2 + step // 10) if "sot" in cause else [1 + step // 10, 1])
        kit.train(model, optimizer, batch)  # cause: recompile recompile-sot
        if cause == "logging":
            json.dumps(weights)  # cause: logging
        if cause == "gc" and step % 10 == 9:
            gc.collect()
        if cause == "sleep" and step % 10 == 9:
            time.sleep(0.2)  # cause: sleep
    return heap


if __name__ == "__main__":
    main()

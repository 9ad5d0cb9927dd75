"""A framework and its plug-in, so that `--auto` can be tested where no real one is installed."""

from xprof_tags.backend import Backend, LoopHooks


class Layer:
    def __call__(self, batch):
        return batch


class Hooks(LoopHooks):
    layer_calls = ((Layer, "__call__"),)


class ToyBackend(Backend):
    def loop_hooks(self):
        return Hooks()

"""A backend plug-in that lists its calls. The `plugin` fixture installs it as `my_plugin`."""

import xprof_tags

calls = []


class Plugin(xprof_tags.Backend):
    has_color = True

    def range_push(self, name, color):
        if name == "breaks":
            raise RuntimeError("the hook broke")
        calls.append((name, color))

    def range_pop(self):
        calls.append("pop")

    def profiler_start(self):
        calls.append("start")

    def profiler_stop(self):
        calls.append("stop")

    def synchronize(self):
        raise OSError("no device")

"""Opens three nested ranges with a plug-in whose hook raises on the second."""

import my_plugin

import xprof_tags

prof = xprof_tags.Profiler(backend="mine")
with prof.range("same"), prof.range("breaks"), prof.range("same"):
    pass
assert my_plugin.calls == [("same", None), "pop"]

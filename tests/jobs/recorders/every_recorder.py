"""Opens two windows of two steps each, asking for every recorder and with no framework."""

import xprof_tags

prof = xprof_tags.Profiler(enabled=True, record="cprofile,framework,trace", operators=True)
for _ in range(2):
    for _ in prof.steps("ab", start=0):
        pass
    prof.stop()

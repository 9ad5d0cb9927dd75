"""Exits before its window opens, without closing the Profiler."""

import xprof_tags

xprof_tags.Profiler(enabled=True, start_step=9).profile_setup(0)

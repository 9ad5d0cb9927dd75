"""Runs a tagged program in Paddle's static mode."""

import paddle

import xprof_tags

paddle.enable_static()
with xprof_tags.Profiler(enabled=True).profile_tag(0, "run"):
    paddle.static.Executor().run(paddle.static.default_startup_program())

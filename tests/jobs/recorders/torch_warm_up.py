"""Opens a window with record=framework while the user's own torch profiler is warming up."""

import torch

import xprof_tags

prof = xprof_tags.Profiler(enabled=True, record="framework", start_step=1, stop_step=3)
plan = torch.profiler.schedule(wait=1, warmup=1, active=2)
with torch.profiler.profile(schedule=plan) as theirs:
    for step in range(4):
        prof.profile_setup(step)
        torch.ones(2) + 1
        theirs.step()
assert [event.count for event in theirs.key_averages() if event.key == "aten::add"] == [2]

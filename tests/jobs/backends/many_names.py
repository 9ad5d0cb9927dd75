"""Opens coloured ranges with more distinct names than the library registers."""

import xprof_tags

prof = xprof_tags.Profiler()
for step in range(10_050):
    with prof.profile_tag(step, "work", "red"):
        pass
for number in range(1_100):
    prof.range_push(f"name {number}", "red")
    prof.range_pop()

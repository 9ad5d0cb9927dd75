"""Records a plain loop, and three that are slower where no median of a shared tag shows it."""

from time import sleep

from xprof_tags import Profiler

for case in ("plain", "new-tag", "untagged", "stall"):
    with Profiler(enabled=True, backend="nvtx", output_dir=case) as prof:
        for step, _ in prof.steps(range(40)):
            with prof.range("forward"):
                sleep(0.005)
            with prof.range("optimizer"):
                sleep(0.2 if case == "stall" and step % 10 == 9 else 0.001)
            if case == "new-tag":
                with prof.range("ema"):
                    sleep(0.02)
            if case == "untagged":
                sleep(0.02)

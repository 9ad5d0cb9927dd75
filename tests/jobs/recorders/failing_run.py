"""Ends by an exception, or handles one, at step 2. Usage: CASE"""

import contextlib
import sys

from xprof_tags import Profiler

case, prof = sys.argv[1], Profiler(enabled=True)


def train():
    for step, _ in prof.steps(range(4)):
        with prof.profile_tag(step, "forward"):
            with contextlib.suppress(KeyError), prof.range("handled"):
                raise KeyError
            with prof.range("attention"):
                if step == 2 and case not in ("pushed", "handled"):
                    raise MemoryError('no room for "x"\nsecond line')


if case == "pushed":
    prof.profile_setup(2)
    prof.range_push("forward")
    prof.range_push("attention")
    raise MemoryError('no room for "x"')
if case == "chained":
    try:
        train()
    except MemoryError as error:
        raise MemoryError('no room for "x"') from error
with prof if case == "with" else contextlib.nullcontext():
    train()

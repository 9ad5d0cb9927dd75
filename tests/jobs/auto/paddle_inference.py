"""Only evaluates, in a process that has made no optimizer."""

import json

from loops import Paddle, outline
from xprof_tags import Profiler

kit = Paddle()
with Profiler(enabled=True, auto_tag=True):
    kit.evaluate(kit.net(), kit.loader(3))
print(json.dumps(outline()))

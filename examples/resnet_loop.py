"""A loop shaped like that of DeepLearningExamples' Paddle ResNet-50, with sleeps for the model.

ENABLE_PROFILE=1 PROFILE_START_STEP=3 PROFILE_STOP_STEP=11 python examples/resnet_loop.py
"""

import time

from xprof_tags import Profiler

loader = iter(range(100))
profiler = Profiler()
idx = 0
while True:
    if profiler.profile_setup(idx):
        break
    idx += 1
    if next(loader, None) is None:
        break
    with profiler.profile_tag(idx, "Training"):
        time.sleep(0.01)
    with profiler.profile_tag(idx, "LR Step"):
        pass

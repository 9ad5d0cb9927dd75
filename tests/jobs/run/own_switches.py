"""A loop that reads DeepLearningExamples' variables itself, as those scripts do until ported."""

import os

enabled = int(os.environ.get("ENABLE_PROFILE", 0))
stop = int(os.environ.get("PROFILE_STOP_STEP", 0))
updates = 0
for step in range(20):
    if enabled and step == stop:
        break
    updates += 1
print(f"{updates} updates")

"""What the readers and `--format perfetto` both need to know of the built-in trace's format."""

from __future__ import annotations

from xprof_tags.analysis.model import Quantity

#: The newest format of the built-in trace that this release reads.
FORMAT = 1
#: The quantity that each key of a measurement's `args` holds.
RANGE_KEYS = {
    "device_ns": Quantity.DEVICE_TIME,
    "memory_net_bytes": Quantity.MEMORY_NET,
    "memory_peak_bytes": Quantity.MEMORY_PEAK,
}
STEP_KEYS = {
    "device_ns": Quantity.STEP_DEVICE_TIME,
    "memory_bytes": Quantity.STEP_MEMORY,
    "cpu_ns": Quantity.STEP_CPU_TIME,
    "run_queue_ns": Quantity.STEP_RUN_QUEUE_WAIT,
}

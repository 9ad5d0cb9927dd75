"""Replaces `utils/cuda_bind.py` in NVIDIA's DeepLearningExamples."""

from xprof_tags import range_pop as cuda_nvtx_range_pop
from xprof_tags import range_push as cuda_nvtx_range_push
from xprof_tags.compat import _capture

__all__ = ["cuda_nvtx_range_pop", "cuda_nvtx_range_push", "cuda_profile_start", "cuda_profile_stop"]


def cuda_profile_start() -> None:
    """Open the current profiler's window, and start the CUDA profiler.

    Example:
        >>> cuda_profile_start()
        >>> cuda_profile_stop()
    """
    _capture.start()


def cuda_profile_stop() -> None:
    """Close the current profiler's window, and stop the CUDA profiler.

    Example:
        >>> cuda_profile_start()
        >>> cuda_profile_stop()
    """
    _capture.stop()

"""In place of `utils/cuda_bind.py` in NVIDIA's DeepLearningExamples."""

from xprof_tags import range_pop as cuda_nvtx_range_pop
from xprof_tags import range_push as cuda_nvtx_range_push
from xprof_tags.compat._capture import start as cuda_profile_start
from xprof_tags.compat._capture import stop as cuda_profile_stop

__all__ = ["cuda_nvtx_range_pop", "cuda_nvtx_range_push", "cuda_profile_start", "cuda_profile_stop"]

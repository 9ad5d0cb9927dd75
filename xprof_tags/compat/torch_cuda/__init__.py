"""Replaces `torch.cuda.nvtx` and `torch.cuda.profiler`. PyTorch needn't be installed."""

from xprof_tags.compat.torch_cuda import nvtx, profiler

__all__ = ["nvtx", "profiler"]

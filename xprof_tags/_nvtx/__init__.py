"""Chooses the call that emits an NVTX event, and falls back to another when it fails."""

"""The work that `xprof-tags doctor --gpu` gives a GPU, in PyTorch."""

from __future__ import annotations

import torch

from xprof_tags.backend import Unavailable


def version() -> str:
    cuda = f" for CUDA {torch.version.cuda}" if torch.version.cuda else ""
    return f"{torch.__version__}{cuda}"


def require_gpu() -> None:
    if not (torch.version.cuda or torch.version.hip):
        raise Unavailable("this is a build without CUDA")
    if not torch.cuda.is_available():
        raise Unavailable("it sees no GPU")


def allocate(size: int) -> object:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def wait() -> None:
    torch.cuda.synchronize()


class Product:
    def __init__(self, side: int) -> None:
        self._matrix = torch.ones(side, side, device="cuda")
        self._result = torch.empty_like(self._matrix)

    def queue(self) -> None:
        torch.mm(self._matrix, self._matrix, out=self._result)

    def read(self) -> None:
        self._result[0, 0].item()

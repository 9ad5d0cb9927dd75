"""The work that `xprof-tags doctor --gpu` gives a GPU, in PaddlePaddle.

It runs on Paddle's default device, which is a GPU if Paddle sees one.
"""

from __future__ import annotations

import paddle

from xprof_tags.backend import Unavailable


def version() -> str:
    cuda = f" for CUDA {paddle.version.cuda()}" if paddle.is_compiled_with_cuda() else ""
    return f"{paddle.__version__}{cuda}"


def require_gpu() -> None:
    if not paddle.is_compiled_with_cuda():
        raise Unavailable("this is a build without CUDA")
    if not paddle.get_device().startswith("gpu"):
        raise Unavailable("it sees no GPU")


def allocate(size: int) -> object:
    return paddle.empty([size // 4], "float32")


def wait() -> None:
    if paddle.get_device() != "cpu":  # Paddle raises if asked to wait for a CPU.
        paddle.device.synchronize()


class Product:
    def __init__(self, side: int) -> None:
        self._matrix = self._result = paddle.ones([side, side], "float32")

    def queue(self) -> None:
        self._result = paddle.matmul(self._matrix, self._matrix)

    def read(self) -> None:
        self._result.item(0)

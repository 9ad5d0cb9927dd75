"""The work that `xprof-tags doctor --gpu` gives a GPU, in MXNet."""

from __future__ import annotations

import mxnet

from xprof_tags.backend import Unavailable


def version() -> str:
    return str(mxnet.__version__)


def require_gpu() -> None:
    if not mxnet.runtime.Features().is_enabled("CUDA"):
        raise Unavailable("this is a build without CUDA")
    try:
        count = mxnet.context.num_gpus()
    except mxnet.base.MXNetError:  # There is no driver.
        count = 0
    if not count:
        raise Unavailable("it sees no GPU")


def allocate(size: int) -> object:
    raise Unavailable("MXNet has no allocator statistics")


def wait() -> None:
    mxnet.nd.waitall()


class Product:
    def __init__(self, side: int) -> None:
        self._matrix = mxnet.nd.ones((side, side), mxnet.gpu())
        self._result = mxnet.nd.empty((side, side), mxnet.gpu())

    def queue(self) -> None:
        # The engine has several streams. Products that write to one array take turns.
        mxnet.nd.dot(self._matrix, self._matrix, out=self._result)

    def read(self) -> None:
        self._result[0, :1].asnumpy()

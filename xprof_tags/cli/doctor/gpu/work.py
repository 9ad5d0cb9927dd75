"""GPU work of about the same length on any GPU, and its true time by the host's clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

#: The matrices' sides, up to 256 MiB a matrix.
_SIDES = (256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
#: A product this long dwarfs the time to launch it, and a loop of them fits in the GPU's queue.
_LEAST_PRODUCT_MS = 3
_WARM_UP_S = 0.25


class Product(Protocol):
    """A square matrix times itself, on the GPU."""

    def queue(self) -> None: ...
    def read(self) -> None:
        """Copy one value of the result to the host, as a loop does to log its loss."""


class Framework(Protocol):
    """A backend's `gpu_work` module. What it can't do here raises `Unavailable`."""

    @property
    def Product(self) -> Callable[[int], Product]: ...
    def version(self) -> str: ...
    def require_gpu(self) -> None: ...
    def allocate(self, size: int) -> object: ...
    def wait(self) -> None:
        """Wait for the GPU with the framework's own call, and none of this library's code."""


class Time(NamedTuple):
    #: Until the GPU had finished.
    total_ms: float
    #: The part of it after the host had queued the work.
    waited_ms: float


class Work:
    def __init__(self, framework: Framework) -> None:
        self.wait = framework.wait
        self._new_product = framework.Product

    @cached_property
    def product(self) -> Product:
        """One that suits this GPU's speed."""
        # The first product loads libraries, and an idle GPU takes a moment to raise its clocks.
        self._warm_up(self._new_product(_SIDES[2]))
        for side in _SIDES:
            product = self._new_product(side)
            if self._shortest_ms(product) >= _LEAST_PRODUCT_MS:
                break
        self._warm_up(product)
        product.read()  # Its first call may load a kernel too.
        return product

    def count_for(self, ms: float) -> int:
        """How many products take about this long now."""
        return max(1, round(ms / self._shortest_ms(self.product)))

    def queue(self, count: int) -> None:
        for _ in range(count):
            self.product.queue()

    def time(self, count: int) -> Time:
        return self._time(self.product, count)

    def _time(self, product: Product, count: int) -> Time:
        self.wait()
        start = time.perf_counter()
        for _ in range(count):
            product.queue()
        queued = time.perf_counter()
        self.wait()
        end = time.perf_counter()
        return Time((end - start) * 1e3, (end - queued) * 1e3)

    def _shortest_ms(self, product: Product) -> float:
        """The best of a few rounds, as a new size's first one and other programs only add time."""
        return min(self._time(product, 4).total_ms for _ in range(3)) / 4

    def _warm_up(self, product: Product) -> None:
        self._time(product, 1)
        end = time.perf_counter() + _WARM_UP_S
        while time.perf_counter() < end:
            self._time(product, 4)

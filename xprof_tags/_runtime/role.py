"""Whether this process is a main process, which tells its workers of its window, or a worker."""

from __future__ import annotations

from xprof_tags._runtime import workers
from xprof_tags._runtime.window import Window
from xprof_tags._runtime.workers import WindowPublisher, WindowSubscriber


class Role:
    def __init__(self, subscriber: WindowSubscriber | None) -> None:
        #: Only a worker has one.
        self.subscriber = subscriber
        self._publisher: WindowPublisher | None = None

    @property
    def is_worker(self) -> bool:
        return self.subscriber is not None

    def may_be_main(self) -> bool:
        return self.subscriber is None or self.subscriber.may_be_main()

    def leave_parent(self) -> None:
        self.subscriber = None

    def publish(self, window: Window | None) -> None:
        if self._publisher is None and window is not None and window.is_on and not self.is_worker:
            self._publisher = WindowPublisher()
        if self._publisher is not None:
            self._publisher.publish(window)

    def before_fork(self, window: Window | None) -> None:
        # The page is needed even with no profiler, because a pool is often made before it.
        if self._publisher is None and not self.is_worker:
            self._publisher = WindowPublisher()
        if window is not None and window.is_on:
            workers.import_before_fork()

    def of_forked_child(self) -> Role:
        parent = self.subscriber or self._publisher
        return Role(WindowSubscriber(parent.page, forked=True) if parent else None)

    def remove_file(self) -> None:
        if self._publisher is not None:
            self._publisher.remove_file()

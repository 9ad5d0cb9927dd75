"""Which backend a profiler uses. With `auto`, that is decided when its window opens."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable

from xprof_tags._base import environment, log
from xprof_tags._nvtx.emitters import Emitters
from xprof_tags._settings import registry
from xprof_tags._settings.config import ConfigError
from xprof_tags.backend import Backend


class BackendChoice:
    def __init__(self, setting: str) -> None:
        self._setting = setting
        self._named: Backend | None = None
        #: Kept from one opening of the window to the next, so that failed hooks stay out of use.
        self._emitters: Emitters | None = None
        self._names_considered: list[str] = []

    def load_named(self, origin: str) -> None:
        """Import the backend that the setting names, so that a broken one fails at once."""
        if self._setting == "auto":
            return
        try:
            self._named = registry.load(self._setting)
        except Exception as error:
            raise ConfigError(
                f"backend={self._setting!r}, from {origin}, won't load ({log.cause(error)}). "
                f"Reinstall {self._setting}, or set backend='auto'."
            ) from error

    def decide(self) -> Emitters:
        """The emitters to use now. An `auto` that found no framework looks again for new ones."""
        if self._emitters is None or self.has_news():
            if self._named is None:
                self._names_considered = registry.names_in_use()
            self._emitters = Emitters(self._named or registry.auto())
        return self._emitters

    def has_news(self) -> bool:
        """Whether `auto` found no framework, and one has been imported since."""
        if self._emitters is None or self._emitters.backend.name != registry.NO_FRAMEWORK:
            return False
        return self._named is None and registry.names_in_use() != self._names_considered

    def preview(self) -> Emitters:
        """The emitters in use, or those that would be if the window opened now."""
        return self._emitters or Emitters(self._named or registry.auto())

    def name_without_loading(self) -> str:
        """For a profiler that is off, which must import nothing."""
        if self._setting != "auto":
            return self._setting
        imported = (name for name in registry.FRAMEWORKS if name in sys.modules)
        return next(imported, registry.NO_FRAMEWORK)

    def rank(self) -> int:
        known = self._ask(lambda backend: backend.rank())
        return environment.rank() if known is None else known

    def world_size(self) -> int | None:
        known = self._ask(lambda backend: backend.world_size())
        return environment.world_size() if known is None else known

    def _ask(self, question: Callable[[Backend], int | None]) -> int | None:
        try:
            answer = question(self.preview().backend)
            return None if answer is None else operator.index(answer)
        except Exception:
            return None

    def forget(self) -> None:
        self._emitters = None

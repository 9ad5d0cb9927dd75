"""What records a window besides an NVTX tool. Internal: users choose with `record`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from xprof_tags import _stack
from xprof_tags._base import environment, log
from xprof_tags._config import Settings
from xprof_tags._fallbacks import Unavailable
from xprof_tags._hooks import Tag
from xprof_tags.backend import Backend


class Place(NamedTuple):
    """Where a window is recorded. Each recorder's module has a `start(place)`."""

    folder: str
    backend: Backend
    rank: int
    worker_clock: Callable[[], int] | None


class Recorder:
    """Hears one window's events, from any thread. Its methods mustn't raise."""

    def begin(self, tag: Tag) -> Any:
        """A range begins on this thread. The result comes back in `end`, maybe after `close`."""

    def bound_to(self, tag: Tag) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """`begin` and `end` for a tag that is used often."""
        return partial(self.begin, tag), partial(self.end, tag)

    def end(self, tag: Tag, token: Any) -> None:
        pass

    def start(self, tag: Tag) -> Any:
        """A range begins that may overlap others. `finish` comes before `close`, on any thread."""
        return self.begin(tag)

    def finish(self, tag: Tag, token: Any) -> None:
        self.end(tag, token)

    def mark(self, tag: Tag) -> None:
        pass

    def begin_step(self, step: int) -> None:
        pass

    def end_step(self, empty: bool) -> None:
        """The step ends. It is `empty` if its fetch found nothing."""

    def set_backend(self, name: str) -> None:
        """`auto` has found a framework since the window opened."""

    def close(self) -> None:
        """The window closes: clip what is open, and finish the files."""

    def disown(self) -> None:
        """This is a forked copy: let go, and write nothing."""

    def still_open(self) -> Iterator[tuple[Tag, int, Any]]:
        """The tag, thread and token of each range from `begin`, on any thread, innermost first."""
        for tid, stack in list(_stack.stacks.items()):
            for _, tag, _, heard_by, token in stack[::-1]:
                if tag is not None and heard_by is self:
                    yield tag, tid, token
                elif tag is not None and self in getattr(heard_by, "_recorders", ()):
                    yield tag, tid, token[heard_by._recorders.index(self)]


class _Several(Recorder):
    def __init__(self, recorders: Sequence[Recorder]) -> None:
        self._recorders = recorders

    def begin(self, tag: Tag) -> Any:
        return [recorder.begin(tag) for recorder in self._recorders]

    def end(self, tag: Tag, token: Any) -> None:
        for recorder, its_token in zip(self._recorders[::-1], token[::-1], strict=True):
            recorder.end(tag, its_token)

    def start(self, tag: Tag) -> Any:
        return [recorder.start(tag) for recorder in self._recorders]

    def finish(self, tag: Tag, token: Any) -> None:
        for recorder, its_token in zip(self._recorders, token, strict=True):
            recorder.finish(tag, its_token)

    def mark(self, tag: Tag) -> None:
        for recorder in self._recorders:
            recorder.mark(tag)

    def begin_step(self, step: int) -> None:
        for recorder in self._recorders:
            recorder.begin_step(step)

    def end_step(self, empty: bool) -> None:
        for recorder in reversed(self._recorders):
            recorder.end_step(empty)

    def close(self) -> None:
        for recorder in reversed(self._recorders):
            recorder.close()


def combine(recorders: Sequence[Recorder]) -> Recorder | None:
    if len(recorders) > 1:
        return _Several(recorders)
    return recorders[0] if recorders else None


def start(
    settings: Settings, backend: Backend, rank: int, worker_clock: Callable[[], int] | None
) -> list[Recorder]:
    """The recorders that `settings` ask for, less any that can't start.

    They close in the opposite order, so that the slow ones stay outside the others' times.
    """
    names = settings.record
    if names is None:
        names = () if environment.tool_attached() else ("trace",)
    wanted = {*names, *["operators"] * settings.operators}
    place = Place(settings.output_dir, backend, rank, worker_clock)
    started = []
    for name in ("trace",) if worker_clock else ("framework", "operators", "trace", "cprofile"):
        if name in wanted:
            try:
                started.append(import_module(f"{__name__}.{name}").start(place))
            except Exception as error:
                failed(name, place, error)
    return started


def failed(name: str, place: Place, error: Exception) -> None:
    if isinstance(error, OSError) and error.strerror:
        message = (
            f"No {'trace' if name == 'trace' else name + ' file'} can be written in {place.folder} "
            f"({error.strerror}), so the run goes on without one. Set output_dir to a folder that "
            "can be written."
        )
    else:
        setting = name if name == "operators" else f"record={name}"
        why = str(error) if isinstance(error, Unavailable) else log.cause(error)
        message = f"{setting} is off for this window, and the run goes on: {why}."
    log.warn_once(name, message)

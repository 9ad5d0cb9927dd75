"""What records a window besides an NVTX tool. Internal: users choose with `record`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from xprof_tags import _environment, _log, _stack
from xprof_tags._config import Settings
from xprof_tags._hooks import Tag
from xprof_tags.backend import Backend


class Recorder:
    """Hears one window's events, from any thread. Its methods mustn't raise."""

    def begin(self, tag: Tag) -> Any:
        """A range begins on this thread. The result comes back in `end`, maybe after `close`."""

    def beginner(self, tag: Tag) -> Callable[[], Any]:
        """`begin` for one tag, as a call without arguments."""
        return partial(self.begin, tag)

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
        for recorder, its_token in zip(self._recorders, token, strict=True):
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
        for recorder in self._recorders:
            recorder.end_step(empty)

    def close(self) -> None:
        for recorder in self._recorders:
            recorder.close()


def combine(recorders: Sequence[Recorder]) -> Recorder | None:
    if len(recorders) > 1:
        return _Several(recorders)
    return recorders[0] if recorders else None


def start(
    settings: Settings, backend: Backend, rank: int, worker_clock: Callable[[], int] | None
) -> list[Recorder]:
    """The recorders that `settings` ask for, less any that can't start."""
    names = settings.record
    if names is None:
        names = () if _environment.tool_attached() else ("trace",)
    if "trace" not in names:
        return []
    from xprof_tags.recorders.trace import TraceRecorder

    try:
        return [TraceRecorder(settings.output_dir, backend.name, rank, worker_clock)]
    except OSError as error:
        _log.warn_once(
            "trace",
            f"No trace can be written in {settings.output_dir} ({error.strerror}), so the run "
            "goes on without one. Set output_dir to a folder that can be written.",
        )
        return []

"""What every recorder implements, and what it is given."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xprof_tags._base import launch, log, names
from xprof_tags._base.names import Tag
from xprof_tags.backend import Backend, _reason
from xprof_tags.recorders.files import WrittenFiles, host
from xprof_tags.recorders.slowest_steps import SlowestSteps

if TYPE_CHECKING:
    from xprof_tags.recorders.live_metrics import Subscription


class RecorderContext(NamedTuple):
    """Where, and for whom, a window is recorded."""

    folder: str
    files: WrittenFiles
    backend: Backend
    rank: int
    #: The header's keys that say which run this is a part of.
    run: dict[str, object]
    #: The library's one lock. A recorder must make none of its own: see `_base.locking`.
    lock: threading.RLock
    #: The id of the thread that runs the training loop, as far as that is known.
    training_thread: int
    #: Whether the framework has initialised a GPU.
    uses_gpu: Callable[[], bool]
    #: Whether the text of a line of code may be written.
    stores_source: bool
    #: The callbacks of `on_metrics`. More may be added while the window is open.
    subscriptions: list[Subscription]
    #: Whether the built-in trace may drop steps, in order to stay small.
    is_bounded: bool
    slowest_steps: SlowestSteps
    #: In a worker, a clock that stops when the parent's window closes. Otherwise None.
    worker_clock: Callable[[], int] | None = None

    def header(self, offset: int) -> dict[str, object]:
        """A trace's metadata. Adding `offset` to its times gives nanoseconds since the epoch."""
        from xprof_tags._base import program_name

        return {
            "format": names.FORMAT,
            "rank": self.rank,
            "host": host(),
            "backend": self.backend.name,
            "worker": self.worker_clock is not None,
            "epoch_offset_ns": offset,
            "command": program_name.from_words(sys.orig_argv),
            "process_token": launch.PROCESS_TOKEN,
            **self.run,
        }


class OpenRange(NamedTuple):
    """A range that is still open, on any thread, as the window closes."""

    tag: Tag
    step: int | None
    thread_id: int
    token: Any


class Recorder:
    """Receives one window's events, from any thread. Its methods must not raise.

    `step` is the step in a `profile_tag`'s name, and None for any other range.
    """

    #: Among several recorders, the index of its own token in a range's list of them.
    position: int | None = None

    def begin(self, tag: Tag, step: int | None) -> Any:
        """A range begins on this thread. Returns a token, which is passed to `end`."""

    def end(self, tag: Tag, step: int | None, token: Any) -> None:
        """A range ends on the thread where it began. That may be after `close`."""

    def begin_overlapping(self, tag: Tag, step: int | None) -> Any:
        """A range begins that may overlap others. Returns a token for `end_overlapping`."""

    def end_overlapping(self, tag: Tag, step: int | None, token: Any) -> None:
        """Such a range ends, on any thread, and always before `close`."""

    def mark(self, tag: Tag, step: int | None) -> None:
        pass

    def begin_step(self, step: int) -> None:
        pass

    def own_mark(self, name: str, value: int) -> None:
        """One of the library's own marks, which `_base.names` lists."""

    def end_step(self) -> None:
        pass

    def will_close(self) -> None:
        """If a step is running, it ends only because the window does."""

    def count(self, unit: str | None, amount: float) -> None:
        """Add to the running step's work. With no unit, it is a loader's batch of samples.

        NaN samples say that their number in this step can't be known.
        """

    def set_backend(self, backend: Backend) -> None:
        """`auto` has found a framework since the window opened."""

    def check_device(self) -> None:
        """The framework may have begun to use a device. This is called before each step."""

    def note(self, name: str, facts: Mapping[str, object]) -> None:
        """Keep facts about the window. `name` is `NOTES`, `WAIT` or `ERROR`."""

    def flush(self) -> None:
        """Write what has ended so far, if the file can be read before it is finished."""

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        """The window closes. Clip `open_ranges`, and finish the files."""

    def forget_after_fork(self) -> None:
        """This is a forked child's copy. Release what it holds, and write nothing."""


class Combined(Recorder):
    """Passes each event to several recorders. Ends go to them in the opposite order."""

    def __init__(self, recorders: Sequence[Recorder]) -> None:
        self._recorders = recorders
        for position, recorder in enumerate(recorders):
            recorder.position = position

    def begin(self, tag: Tag, step: int | None) -> list[Any]:
        return [recorder.begin(tag, step) for recorder in self._recorders]

    def end(self, tag: Tag, step: int | None, token: list[Any]) -> None:
        for recorder, its_token in zip(self._recorders[::-1], token[::-1], strict=True):
            recorder.end(tag, step, its_token)

    def begin_overlapping(self, tag: Tag, step: int | None) -> list[Any]:
        return [recorder.begin_overlapping(tag, step) for recorder in self._recorders]

    def end_overlapping(self, tag: Tag, step: int | None, token: list[Any]) -> None:
        for recorder, its_token in zip(self._recorders[::-1], token[::-1], strict=True):
            recorder.end_overlapping(tag, step, its_token)

    def mark(self, tag: Tag, step: int | None) -> None:
        for recorder in self._recorders:
            recorder.mark(tag, step)

    def begin_step(self, step: int) -> None:
        for recorder in self._recorders:
            recorder.begin_step(step)

    def own_mark(self, name: str, value: int) -> None:
        for recorder in self._recorders:
            recorder.own_mark(name, value)

    def end_step(self) -> None:
        for recorder in reversed(self._recorders):
            recorder.end_step()

    def will_close(self) -> None:
        for recorder in self._recorders:
            recorder.will_close()

    def count(self, unit: str | None, amount: float) -> None:
        for recorder in self._recorders:
            recorder.count(unit, amount)

    def set_backend(self, backend: Backend) -> None:
        for recorder in self._recorders:
            recorder.set_backend(backend)

    def check_device(self) -> None:
        for recorder in self._recorders:
            recorder.check_device()

    def note(self, name: str, facts: Mapping[str, object]) -> None:
        for recorder in self._recorders:
            recorder.note(name, facts)

    def flush(self) -> None:
        for recorder in self._recorders:
            recorder.flush()

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        for index, recorder in reversed(list(enumerate(self._recorders))):
            recorder.close([each._replace(token=each.token[index]) for each in open_ranges])

    def forget_after_fork(self) -> None:
        for recorder in self._recorders:
            recorder.forget_after_fork()


def warn_of_failure(name: str, context: RecorderContext, error: Exception) -> None:
    """Say, once, that the recorder called `name` is out of use."""
    if isinstance(error, OSError) and error.strerror:
        what = "trace" if name == "trace" else f"{name} file"
        message = (
            f"No {what} can be written in {context.folder} ({error.strerror}), so the run goes on "
            "without one. Set output_dir to a folder that can be written."
        )
    else:
        setting = name if name == "operators" else f"record={name}"
        why = _reason(error)
        message = f"{setting} is off for this window, and the run goes on: {why}."
    log.warn_once(name, message)

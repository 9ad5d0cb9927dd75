"""The state machine of one profiler's capture window.

A window only keeps state. The router is its one owner: it alone calls the transitions, and after
each it opens or closes the session to match.

| from                    | on                                          | to               |
|-------------------------|---------------------------------------------|------------------|
| OFF                     | `turn_on`                                   | READY or WAITING |
| READY                   | `first_use`                                 | OPEN             |
| READY, WAITING, OPEN    | `begin_step` within the bounds              | OPEN             |
| READY, WAITING, OPEN    | `begin_step` outside them                   | WAITING          |
| READY, WAITING, STOPPED | `start`                                     | OPEN             |
| READY, WAITING, OPEN    | `stop`                                      | STOPPED          |
| STOPPED                 | `begin_step` of a lower step                | OPEN or WAITING  |
| any but OFF and CLOSED  | `set_capture`                               | WAITING          |
| any but CLOSED          | `turn_off`                                  | OFF              |
| any                     | `close`                                     | CLOSED           |

On a rank that the `ranks` setting leaves out, a transition to OPEN goes to EXCLUDED instead.

With `start_step="request"`, the bounds hold no step, except during a capture, when they hold every
step. A capture outranks the script: `start` and `stop` take effect only once it is over.
"""

from __future__ import annotations

import enum
import operator
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from xprof_tags._base import environment, launch, log, names
from xprof_tags._base.stack import thread
from xprof_tags._runtime.backend_choice import BackendChoice
from xprof_tags._settings.config import Settings
from xprof_tags.recorders.files import WrittenFiles
from xprof_tags.recorders.slowest_steps import SlowestSteps

if TYPE_CHECKING:
    from xprof_tags.recorders.live_metrics import Subscription

#: Steps must fit an NVTX payload, which has 64 bits. As a bound, this stands for no bound.
STEP_LIMIT = 10**18
ANY_STEP = (-STEP_LIMIT, STEP_LIMIT)


def parse_step(step: Any) -> int | None:
    """A user's step as an int. Anything else gives None, and one warning."""
    try:
        number = operator.index(
            int(step) if isinstance(step, float) and step.is_integer() else step
        )
        if abs(number) < STEP_LIMIT:
            return number
    except Exception:
        pass
    log.warn_once(
        "step", f"The step {names.text(step)!r} isn't a whole number, so it moves no window."
    )
    return None


class State(enum.Enum):
    OFF = "profiling is off"
    READY = "the first range will open the window"
    WAITING = "a step within the bounds, or start(), will open it"
    OPEN = "ranges are recorded"
    STOPPED = "stop() has shut it, until start() or a new pass"
    EXCLUDED = "this rank doesn't record"
    CLOSED = "the profiler has finished"


class Step:
    """One run of a step. Steps in different passes may have the same number."""

    __slots__ = ("discarded", "ends_loop", "joins", "number", "true_start_ns")

    def __init__(self, number: int) -> None:
        self.number = number
        self.discarded = self.ends_loop = False
        self.joins = 0
        self.true_start_ns: int | None = None

    def marks(self) -> Iterator[tuple[str, int]]:
        """The name and the value of each mark that tells a report more about this step."""
        if self.discarded:
            yield names.EMPTY_FETCH, 0
            return
        if self.ends_loop:
            yield names.LOOP_ENDS, 0
        if self.joins:
            yield names.JOINS, self.joins
        if self.true_start_ns is not None:
            yield names.LATE_START, time.perf_counter_ns() - self.true_start_ns


class Capture(NamedTuple):
    """What `xprof-tags capture` has asked for."""

    folder: str
    #: None leaves it to the `record` setting.
    record: tuple[str, ...] | None


class Window:
    def __init__(self, settings: Settings, *, on: bool) -> None:
        self.settings = settings
        self.backend = BackendChoice(settings.backend)
        self.files = WrittenFiles()
        self.subscriptions: list[Subscription] = []
        self.slowest_steps = SlowestSteps()
        start, stop = settings.start_step, settings.stop_step
        #: Whether it was made from the environment, because no Profiler had made one.
        self.is_default = False
        self.takes_requests = start == "request"
        self._start = STEP_LIMIT if isinstance(start, str) else start or -STEP_LIMIT
        self._stop = STEP_LIMIT if stop is None else stop
        self._reset(on=on)

    def _reset(self, *, on: bool) -> None:
        self.state = State.OFF
        if on:
            self.state = State.READY if self._start <= 0 < self._stop else State.WAITING
        #: The window is open while `low <= step < high`. `start()` widens this for one opening.
        self.bounds: tuple[int, int] = (self._start, self._stop)
        #: The step that is running, and the number of the last one that began.
        self.step: Step | None = None
        self.last_step: int | None = None
        self.has_opened = False
        self.capture: Capture | None = None
        self._capture_settings: Settings | None = None
        #: Whether the script has called `start()`, and not `stop()` since.
        self._is_started = False
        #: Whether it was a range, and not a step or `start()`, that opened the window.
        self.opened_by_range = False
        #: Until a step is reported explicitly, the steps of `profile_tag` move the window.
        self.follows_tags = on
        #: The best guess so far: the thread that reports steps, or calls `start()`, or else this.
        self.training_thread = thread.id
        self.backend.forget()

    @property
    def is_on(self) -> bool:
        return self.state not in (State.OFF, State.CLOSED)

    @property
    def recording_settings(self) -> Settings:
        """The settings, with the folder and the recorders of a capture that is under way."""
        return self._capture_settings or self.settings

    @property
    def is_bounded(self) -> bool:
        """Whether its trace is thinned once it is large: nobody has chosen the window's end.

        Beside a tool's or a framework's record, which has every step, the trace has to match it.
        """
        settings = self.settings
        is_chosen = settings.stop_step is not None or settings.start_step == "manual"
        is_alone = not environment.tool_attached() and "framework" not in (settings.record or ())
        return is_alone and not is_chosen and self.capture is None

    def outline(self) -> tuple[object, ...]:
        """All that a step's start may change, apart from the step, and that others depend on."""
        return self.state, self.bounds, self.capture, self.follows_tags, self.last_step is None

    def is_running(self, number: int) -> bool:
        """Whether the step `number` has begun, and hasn't ended."""
        return self.step is not None and self.step.number == number

    def is_open_or_ready(self) -> bool:
        """Whether a range that began now would be recorded."""
        return self.state is State.OPEN or (self.state is State.READY and self.rank_is_wanted())

    # Transitions

    def first_use(self) -> None:
        if self.state is State.READY:
            self._open()
            self.opened_by_range = True

    def begin_step(self, number: int, *, from_tag: bool) -> None:
        if not from_tag:
            self.follows_tags = False
        if not self.is_on or self.is_running(number):
            return
        previous, self.last_step, self.step = self.last_step, number, Step(number)
        self.training_thread = thread.id
        is_new_pass = previous is not None and number < previous
        if self.state is State.EXCLUDED or (self.state is State.STOPPED and not is_new_pass):
            return
        low, high = self.bounds
        if not low <= number < high:
            self._warn_if_missed(previous, number)
            self._shut(State.WAITING)
        elif self.state is not State.OPEN:
            self._open()

    def end_step(self, step: Step | None, *, discard: bool) -> None:
        """End `step`, unless another has begun since."""
        if step is not None and step is self.step:
            step.discarded = discard
            self.step = None

    def start(self) -> None:
        self.opened_by_range, self._is_started = False, True
        if self.state in (State.READY, State.WAITING, State.STOPPED):
            is_past_stop = self.last_step is not None and self.last_step >= self._stop
            self.bounds = (-STEP_LIMIT, STEP_LIMIT if is_past_stop else self._stop)
            if self.last_step is None:
                self.training_thread = thread.id
            self._open()

    def stop(self) -> None:
        self._is_started = False
        if self.state in (State.READY, State.WAITING, State.OPEN) and self.capture is None:
            self._shut(State.STOPPED)

    def set_capture(self, capture: Capture | None) -> None:
        """Begin a capture, which the next step opens, or with None end one."""
        if not self.is_on:
            return
        self._shut(State.WAITING)
        self.capture, self._capture_settings = capture, None
        if capture is not None:
            # The command prints a report, so by default there is a trace even under an NVTX tool.
            default = self.settings.record or ("trace",)
            record = default if capture.record is None else capture.record
            self._capture_settings = self.settings._replace(
                output_dir=capture.folder, record=record
            )
        if capture is not None or self._is_started:
            self.bounds = ANY_STEP

    def close(self) -> None:
        self._shut(State.CLOSED)
        self.follows_tags = False

    def turn_on(self) -> None:
        """Turn on for `testing.capture()`, which counts as a tool and so needs no file."""
        if self.state is State.OFF:
            self.settings = self.settings._replace(record=self.settings.record or ())
            self._reset(on=True)

    def turn_off(self) -> None:
        if self.state is not State.CLOSED:
            self._reset(on=False)

    def restart(self) -> None:
        """Forget all that has happened. A forked child's history starts at the fork."""
        self.files = WrittenFiles()
        if self.is_on:
            self._reset(on=True)

    def mark_as_default(self) -> None:
        """Its first range may have come from any thread, so assume that the main one trains."""
        self.is_default = True
        self.training_thread = threading.main_thread().native_id or thread.id

    def _open(self) -> None:
        if self.rank_is_wanted():
            self.state, self.has_opened = State.OPEN, True
        else:
            self.state = State.EXCLUDED

    def _shut(self, state: State) -> None:
        self.state, self.opened_by_range = state, False
        self.bounds = (self._start, self._stop)

    def rank_is_wanted(self) -> bool:
        if self.settings.ranks is None:
            return True
        rank = self.backend.rank()
        return any(rank in span for span in self.settings.ranks)

    def describe_run(self) -> dict[str, object]:
        """What a report needs in order to put this window's files with those of the other ranks."""
        # Each request of `xprof-tags capture` is a run of its own, with a folder of its own.
        folder = self.capture and os.path.basename(self.capture.folder)
        spans = self.settings.ranks
        return {
            "run_id": launch.short_id(folder) if folder else launch.run_id(),
            "world_size": self.backend.world_size(),
            "recorded_ranks": spans and [[span.start, span.stop] for span in spans],
            "main_pid": os.getpid(),
        }

    # Messages

    def describe(self) -> str:
        if self.takes_requests:
            return f"on request, from `xprof-tags capture {self.settings.output_dir}`"
        start, stop = self.settings.start_step, self.settings.stop_step
        first = "start()" if start == "manual" else f"step {start or 0}"
        return f"from {first} " + ("on" if stop is None else f"until before step {stop}")

    def at_step(self) -> str:
        return "" if self.last_step is None else f" at step {self.last_step}"

    def _warn_if_missed(self, previous: int | None, number: int) -> None:
        low, high = self.bounds
        if previous is None and number >= high:
            log.warn_once(
                "past",
                f"The run starts at step {number}, past its window ({self.describe()}), so no "
                "step is captured. Steps count from where a run resumes: raise the bounds.",
            )
        elif previous is not None and previous < low < high <= number:
            log.warn_once(
                "jump",
                f"The run went from step {previous} to {number}, over its window "
                f"({self.describe()}), so nothing was captured. Widen the window.",
            )

    def warn_if_never_opened(self) -> None:
        was_warned = self.last_step is not None and self.last_step >= self._stop > self._start
        if not self.is_on or self.has_opened or was_warned:
            return
        if self.state is State.EXCLUDED or not self.rank_is_wanted():
            return
        if self.takes_requests:
            if self.last_step is not None:  # Nobody asked, which is no fault.
                return
            why = "requests are seen as a step begins, and no step was reported. Call "
            why += "profile_setup(step), loop over steps(), or set auto_tag"
        elif self.settings.start_step == "manual":
            why = "start_step is 'manual', and start() was never called"
        elif self._start >= self._stop or self._stop == 0:
            why = "it holds no step. stop_step is the first step after the window: raise it"
        elif self.last_step is not None:
            why = f"the run ended at step {self.last_step}. Lower start_step"
        elif self._start > 0:
            why = "no step was reported. Call profile_setup(step), or loop over steps()"
        else:
            why = "no annotation ran in this process"
        log.warn_once("empty", f"The window ({self.describe()}) never opened: {why}.")

"""Reports the steps that were found to the window, until the script reports its own."""

from __future__ import annotations

import time
from collections.abc import Callable

from xprof_tags._annotate.automatic.training_loop import Correction
from xprof_tags._base import log, run_journal
from xprof_tags._runtime.window import State, Step, Window
from xprof_tags._runtime.windows import WINDOWS

#: How many steps are followed in full at the start of a run, and again just before the window.
_STEPS_TO_LEARN_FROM = 3


class StepReporter:
    def __init__(self, after_step_begins: Callable[[], None]) -> None:
        self._after_step_begins = after_step_begins
        self.forget()

    def forget(self, window: Window | None = None) -> None:
        self._window = window
        self._step: Step | None = None
        self._number = self._began_at = 0
        #: Whether the next step is 0 again, and so may open a window that has closed.
        self.is_restarting = False
        self._script_reports = False
        self._has_kept_one = self._has_left_loop = False
        #: Whether a step has been recorded to its end.
        self._has_recorded_one = False

    def has_followed(self, window: Window | None) -> bool:
        return window is not None and window is self._window

    def _current_window(self) -> Window:
        window = WINDOWS.current or WINDOWS.current_or_default()
        if window is not self._window:
            self.forget(window)
        return window

    def script_reports(self) -> bool:
        """Whether the script, or a trainer integration, has reported a step to this window."""
        window = self._current_window()
        if not self._script_reports:
            # Steps that come from `profile_tag` don't pass through `leave_to_script`.
            has_other_step = window.step is not None and window.step is not self._step
            if has_other_step or type(WINDOWS.paths.last_tag_step) is int:
                self._note_that_script_reports()
                if self._step is not None and self._step is window.step:
                    # The tags have the same numbers.
                    self._step.discarded = self._step.ends_loop = False
        return self._script_reports

    def is_far_from_window(self) -> bool:
        """Whether the next few steps won't be recorded, unless `start()` or a request says so."""
        window = self._window
        if window is None or self._script_reports or window.state is not State.WAITING:
            return False
        for bound in (window.settings.start_step, window.settings.stop_step):
            if isinstance(bound, int) and self._number >= bound - _STEPS_TO_LEARN_FROM:
                return False
        return self._number >= _STEPS_TO_LEARN_FROM and window.capture is None

    def count_step(self) -> None:
        """Count a step far from the window. The next begins only if a request may be waiting."""
        window, was_begun = self._current_window(), self._step is not None
        if was_begun:
            self.end(is_whole=False)
        window.last_step = self._number
        self._number += 1
        if window.takes_requests and WINDOWS.may_have_request(
            None if was_begun else window.last_step
        ):
            self.begin(after_whole_step=False)

    def leave_to_script(self, window: Window) -> None:
        """The script is about to report a step. The calls so far only led up to it."""
        if window is WINDOWS.current and not self.script_reports():
            self._note_that_script_reports()
            WINDOWS.end_step(window, self._step, discard=True)

    def _note_that_script_reports(self) -> None:
        self._script_reports, self.is_restarting = True, False
        run_journal.note(run_journal.FOUND_STEP)

    def begin(self, *, after_whole_step: bool) -> None:
        if self.script_reports() or (window := self._window) is None:
            return
        self._settle_end()
        if after_whole_step and self._step is not None:
            self._count(window)
            if self._step.joins:  # The count went back, so the next step may get its number.
                WINDOWS.end_step(window, self._step)
        self.is_restarting, self._began_at = False, time.perf_counter_ns()
        # `from_tag` leaves the script's `profile_tag` free to move the window.
        counted, self._step = self._step, WINDOWS.begin_step(window, self._number, from_tag=True)
        if self._step is not None:
            if self._step is counted:  # It began with the update before, while steps were counted.
                self._step.true_start_ns = self._began_at
            self._step.discarded = self._step.ends_loop = True  # also if the program exits now
        self._after_step_begins()

    def keep(self) -> None:
        if self._step is not None and not self._script_reports:
            self._step.discarded = False
            if not self._has_kept_one:
                self._has_kept_one = True
                run_journal.note(run_journal.FOUND_STEP)

    def discard(self) -> None:
        if self._step is not None and not self._script_reports:
            self._step.discarded = True

    def correct(self, correction: Correction) -> None:
        if self._step is not None and not self._script_reports:
            self._step.joins = correction.joins
            self._number -= correction.joins
            if (correction.start_ns or 0) > self._began_at:
                self._step.true_start_ns = correction.start_ns

    def note_end_of_loop(self) -> None:
        self._has_left_loop = True

    def _settle_end(self) -> None:
        if self._step is not None:
            self._step.ends_loop = self._has_left_loop
        self._has_left_loop = False

    def end(self, *, is_whole: bool) -> None:
        if not self.script_reports() and (step := self._step) is not None:
            window = self._current_window()
            self._settle_end()
            if is_whole:
                self._count(window)
            WINDOWS.end_step(window, step, discard=step.discarded)
            self._step = None

    def _count(self, window: Window) -> None:
        self._number += 1
        self._has_recorded_one |= window.state is State.OPEN

    def restart(self) -> None:
        if self._window is None or self.script_reports():
            return
        if self._has_recorded_one:
            log.warn_once(
                "inference first",
                "The model ran before the script made an optimizer, so those calls were recorded "
                "as steps of inference. The steps of training now count from 0 again, and the "
                "report will mix the two. Make the optimizer first, or start the window after "
                f"step {self._number}.",
            )
        WINDOWS.end_step(self._current_window(), self._step, discard=True)
        self._step, self._number, self.is_restarting = None, 0, True

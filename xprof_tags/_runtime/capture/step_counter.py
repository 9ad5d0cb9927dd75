"""Gives a process's steps positions, on which ranks can agree without a clock."""

from __future__ import annotations


class StepCounter:
    """Follows the step numbers of one process, across epochs and Profilers.

    Attributes:
        number: The number of the step that began last.
        position: That number, carried on across restarts: after two epochs of steps 0 to 99, step
            5 is at position 205. It never goes down.
        restarts: How often the numbers have started again.
        step_s: The mean time of a step between the last two calls of `measure`.
    """

    def __init__(self, first_number: int) -> None:
        self.number = self.position = first_number
        self.previous_position = first_number - 1
        self.restarts = 0
        self.step_s: float | None = None
        self._increases = (1, 1)
        self._measured_at: float | None = None
        self._steps_since_measured = 0

    @property
    def stride(self) -> int:
        """How much the position rises with each step. A single jump doesn't count."""
        return min(self._increases)

    def advance(self, number: int, *, previous_was_discarded: bool) -> None:
        """The next step begins. It may take the position of a fetch that found no batch."""
        self.previous_position, increase = self.position, number - self.number
        self.number = number
        self._steps_since_measured += 1
        if increase > 0:
            self.position += increase
            self._increases = (self._increases[1], increase)
        elif previous_was_discarded:
            self.restarts += increase < 0
        else:
            self.position += 1
            self.restarts += 1

    def measure(self, now: float) -> None:
        if self._measured_at is not None and self._steps_since_measured:
            self.step_s = (now - self._measured_at) / self._steps_since_measured
        self._measured_at, self._steps_since_measured = now, 0

"""Compares the report's answers with the known ones."""

from __future__ import annotations

from typing import NamedTuple

PASS, FAIL, UNSURE, SKIPPED = "pass", "FAIL", "unsure", "skipped"


class Result(NamedTuple):
    """Lines to print. They have no verdict if they aren't a check's."""

    verdict: str | None
    lines: list[str]


class Figure(NamedTuple):
    label: str
    expected: str
    measured: str
    verdict: str


def near(
    label: str, expected: float, measured: float | None, unit: str, margin: float, noise: float = 0
) -> Figure:
    """It passes within the margin. It fails only if the truth's own noise can't explain it."""
    wanted = f"{expected:.1f} +- {margin:.1f} {unit}"
    if measured is None:
        return Figure(label, wanted, "nothing", FAIL)
    error = abs(measured - expected)
    verdict = PASS if error <= margin else UNSURE if error <= margin + noise else FAIL
    return Figure(label, wanted, f"{measured:.1f} {unit}", verdict)


def same(label: str, expected: str, measured: str | None, *, is_noisy: bool = False) -> Figure:
    verdict = PASS if measured == expected else UNSURE if is_noisy else FAIL
    return Figure(label, expected, measured or "nothing", verdict)


class Trial(NamedTuple):
    """One try of a check."""

    figures: list[Figure]
    notes: list[str]

    @property
    def verdict(self) -> str:
        return max((figure.verdict for figure in self.figures), key=(PASS, UNSURE, FAIL).index)

    def describe(self) -> list[str]:
        rows = [
            f"{figure.label:<20}expected {figure.expected:<19}measured {figure.measured}"
            + ("" if figure.verdict == PASS else f"  <- {figure.verdict}")
            for figure in self.figures
        ]
        return [f"    {line}" for line in (*rows, *self.notes)]

"""Tells the user when a trainer is missing, or is too old for its integration."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def requires_package(package: str, oldest: str) -> Iterator[None]:
    """Wrap an integration's imports, so that a failure tells the user what to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This integration needs {package} {oldest} or later, which could not be imported "
            f"({error}). Install it with `pip install '{package}>={oldest}'`."
        ) from error


def check_version(package: str, installed: object, oldest: str) -> None:
    """Raise ImportError if `installed` is a release before `oldest`."""
    numbers = _release_numbers(str(installed))
    # A build from source may have no version, or 0.0.0 as Paddle's do.
    if any(numbers) and numbers < _release_numbers(oldest):
        raise ImportError(
            f"This integration needs {package} {oldest} or later, but {installed} is installed. "
            f"Upgrade it with `pip install '{package}>={oldest}'`."
        )


def _release_numbers(version: str) -> tuple[int, ...]:
    """`4.46.0.dev0` gives (4, 46, 0), so a pre-release counts as its release."""
    found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(int(number or 0) for number in found.groups()) if found else ()

"""Reads JSON whose strings lack their escapes.

PyTorch, Paddle and MXNet all write some names as they are, with any quotes and backslashes. Where
such a string ends can only be told from what follows it. Other damage is not repaired, since
there is no knowing how much it has destroyed.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

DECODER = json.JSONDecoder(strict=False)
_EVENT_KEY = r'"(?:ph|cat|name|pid|tid|ts|dur|id|args|cname|s)"\s*:'
#: An event's name. It can't hold `"ph"`, which would mean that it had run into the next event.
_NAME = re.compile(
    r'\{(?:[^{}]|\{[^{}]*\})*?"name"\s*:\s*"((?:(?!"ph").)*?)"'
    rf"(?=\s*,\s*{_EVENT_KEY}|\s*\}}[\s,]*(?:\{{\s*{_EVENT_KEY}|\]\s*(?:[,}}]|\Z)|\Z))"
)
#: `args` as an event's last field, up to the next event or the end of the list.
_ARGS = re.compile(
    r'"args"\s*:\s*\{(?:(?!"ph").)*?\}\s*\}'
    rf'(?=[\s,]*(?:\{{\s*(?:{_EVENT_KEY}|\}})|\]\s*(?:,\s*"\w+"\s*:|\}}\s*\Z|\Z)|\Z))',
    re.DOTALL,
)
_TOP_LEVEL_STRING = re.compile(r'"(.*?)"(?=\s*(?:,\s*"[^"]*"\s*:|\}\s*\Z))')


class Found(NamedTuple):
    value: Any
    #: How many characters it took up.
    length: int


def read_event(text: str) -> Found | None:
    """Parse the broken event at the start of `text`, or return None if that can't be done.

    The value is None for an event whose end was found, but whose `args` can't be read.
    """
    added_length = 0
    if (name := _NAME.match(text)) and _parse_string(name[1]) is None:
        escaped = json.dumps(name[1])[1:-1]
        added_length = len(escaped) - len(name[1])
        text = text[: name.start(1)] + escaped + text[name.end(1) :]
    try:
        event, end = DECODER.raw_decode(text)
        return Found(event, end - added_length)
    except json.JSONDecodeError as error:
        args = _ARGS.match(text, max(text.rfind('"args"', 0, error.pos), 0))
    except ValueError:  # A number has too many digits.
        return None
    if args is not None:
        with suppress(ValueError):
            DECODER.decode(text[: args.start()] + '"args": null}')
            return Found(None, args.end() - added_length)
    return None


def read_string(text: str) -> Found | None:
    """Parse a top-level string if it is broken, as a Windows path in `traceName` is."""
    with suppress(ValueError):
        _, end = DECODER.raw_decode(text)
        if text[end:].lstrip()[:1] in ("", ",", "}", '"'):
            return None
    match = _TOP_LEVEL_STRING.match(text)
    return Found(match[1], match.end()) if match else None


def _parse_string(content: str) -> str | None:
    try:
        return str(DECODER.decode(f'"{content}"'))
    except ValueError:
        return None

"""Recognises the output of `report --format perfetto`, which repeats other files' events.

The other output formats are no traces, so they need no such care.
"""

from __future__ import annotations

import re

from xprof_tags.analysis.read.files import InputFile

#: An export starts with this, in the object `otherData`.
MARKER = '"exported_by":"xprof-tags"'
#: Exports had no marker at first. Only they have these two events first, and with no thread id.
_UNMARKED_START = re.compile(
    r'\{"traceEvents":\[(\]\}|\{"pid":1,"ph":"M","name":"xprof_tags","args":\{[^{}]*\}\},'
    r'\{"pid":1,"ph":"M","name":"process_name")'
)


def recognizes(file: InputFile) -> bool:
    text = "".join(file.head.decode(file.encoding, "replace").split())
    return text.startswith(f'{{"otherData":{{{MARKER}') or _UNMARKED_START.match(text) is not None

"""Gets the settings to the other hosts of a job that DeepSpeed's launcher starts.

That launcher logs in to each host, and passes on only a few variables and those in its environment
file. So `run` gives it a file that has the settings too.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_FILE_VARIABLE, _DEFAULT_FILE = "DS_ENV_FILE", ".deepspeed_env"


@contextmanager
def passing_on(command: list[str], settings: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the variables to add to the command's environment."""
    # Other programs, such as Accelerate, write that file themselves after they have started.
    if os.path.basename(command[0]) not in ("deepspeed", "ds"):
        yield {}
        return
    name = os.environ.get(_FILE_VARIABLE, _DEFAULT_FILE)
    own_files = filter(os.path.isfile, (os.path.join(os.path.expanduser("~"), name), name))
    lines = [line for path in own_files for line in Path(path).read_bytes().splitlines()]
    # The launcher passes on PYTHONPATH by itself, with the working folder added.
    lines += [
        os.fsencode(f"{key}={value}") for key, value in settings.items() if key != "PYTHONPATH"
    ]
    with tempfile.NamedTemporaryFile(prefix="xprof_tags-deepspeed-") as file:
        file.write(b"\n".join(lines))
        file.flush()
        yield {_FILE_VARIABLE: file.name}

"""The time to import, and the memory that long runs add.

    python benchmarks/footprint.py

The last part needs a CUDA build of torch, and nsys on PATH. It needs no GPU.
"""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

NSYS = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "out"]
# With bytecode cached, as it is after an install.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
IMPORT = Path(__file__).absolute().with_name("footprint_import.py")
MEMORY = IMPORT.with_name("footprint_memory.py")


def measure(program, *arguments, tool=()):
    with tempfile.TemporaryDirectory() as scratch:
        command = [*tool, sys.executable, program, *map(str, arguments)]
        said = subprocess.run(
            command, cwd=scratch, env=ENVIRONMENT, check=True, capture_output=True, text=True
        )
    return next(float(line[3:]) for line in said.stdout.splitlines() if line.startswith("is "))


def main():
    pairs = [[measure(IMPORT, name) for name in ("xprof_tags", "nvtx")] for _ in range(21)]
    ours, peer = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    print(f"import: {ours:.1f} ms (target 30), {ours / peer:.2f} of nvtx's {peer:.0f} ms")

    added = measure(MEMORY, "traced", 10**7)
    print(f"ten million traced ranges: {added:.1f} MB (target 50)")

    if shutil.which("nsys") and importlib.util.find_spec("torch"):
        bare, ours = (measure(MEMORY, case, 10**6, tool=NSYS) for case in ("bare", "tagged"))
        print(
            f"a million coloured profile_tag steps under nsys: {ours - bare:.1f} MB (target 50) "
            f"beyond the {bare:.1f} MB of bare pushes"
        )


if __name__ == "__main__":
    main()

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

NSYS = ["nsys", "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "out"]
# With bytecode cached, as it is after an install.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
IMPORT = "import time; t = time.perf_counter(); import {}; print('is', time.perf_counter() - t)"
MEMORY = """
import xprof_tags
{setup}
def megabytes(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) / 1024
before = megabytes("VmRSS")
for step in range({count}):
    {body}
print("is", megabytes("VmHWM") - before)
"""


def measure(source, *tool):
    with tempfile.TemporaryDirectory() as scratch:
        command = [*tool, sys.executable, "-c", source]
        said = subprocess.run(
            command, cwd=scratch, env=ENVIRONMENT, check=True, capture_output=True, text=True
        )
    return next(float(line[3:]) for line in said.stdout.splitlines() if line.startswith("is "))


def main():
    pairs = [[measure(IMPORT.format(name)) for name in ("xprof_tags", "nvtx")] for _ in range(21)]
    ours, peer = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    print(f"import: {ours:.1f} ms (target 30), {ours / peer:.2f} of nvtx's {peer:.0f} ms")

    setup = "prof = xprof_tags.Profiler(enabled=True, record='trace')"
    added = measure(MEMORY.format(setup=setup, count=10**7, body="with prof.range('x'): pass"))
    print(f"ten million traced ranges: {added:.1f} MB (target 50)")

    if shutil.which("nsys") and importlib.util.find_spec("torch"):
        setup = "import torch; from torch.cuda import nvtx; prof = xprof_tags.Profiler()"
        bare, ours = (
            measure(MEMORY.format(setup=setup, count=10**6, body=body), *NSYS)
            for body in (
                "nvtx.range_push(f'Iter-{step}-x'); nvtx.range_pop()",
                "with prof.profile_tag(step, 'x', 'red'): pass",
            )
        )
        print(
            f"a million coloured profile_tag steps under nsys: {ours - bare:.1f} MB (target 50) "
            f"beyond the {bare:.1f} MB of bare pushes"
        )


if __name__ == "__main__":
    main()

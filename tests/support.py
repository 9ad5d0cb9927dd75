"""Runs programs, and reads traces back without the library's own readers."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from xprof_tags import Profiler
from xprof_tags._base import log, stack
from xprof_tags._routing.router import ROUTER
from xprof_tags._runtime import closing
from xprof_tags._runtime.windows import WINDOWS

FRAMEWORKS = ("torch", "paddle", "mxnet")
REQUIRED = set(os.environ.get("XPROF_TAGS_TEST_REQUIRE", "").split(","))
TESTS = Path(__file__).parent
JOBS = TESTS / "jobs"
NSYS_FLAGS = ["profile", "-s", "none", "--cpuctxsw=none", "-f", "true"]

# Reasons to skip that several files share. The summary has one line for each distinct text.
NEEDS_CUDA_BUILD = "needs a CUDA build of a framework, as in `nox -s torch-cuda`"
NEEDS_GPU = "needs a GPU"
NSYS_LOST_THE_PROCESS = "nsys lost the process's events. Did another release of nsys run meanwhile?"
OLD_TORCH = "an older torch can't do this"
OTHER_BACKEND = "doesn't apply to this backend"


def reset():
    """Put the library back as it is after import."""
    closing.end_early(lambda session: True)
    stack.thread.stack.clear()
    if WINDOWS.current is not None:
        WINDOWS.close(WINDOWS.current)
    WINDOWS.at_exit()
    ROUTER.follow_window()
    exit_handler_pid = WINDOWS._exit_handler_pid
    paths = WINDOWS.paths
    WINDOWS.__init__()
    paths.__dict__, WINDOWS.paths = WINDOWS.paths.__dict__, paths
    WINDOWS._exit_handler_pid = exit_handler_pid
    log._warned_topics.clear()


def profiler_on(**settings):
    """A Profiler that is on and needs no framework."""
    return Profiler(enabled=True, backend="nvtx", **settings)


def run(*command, code=0, cwd=None, **env):
    folders = [str(TESTS), env.pop("PYTHONPATH", ""), os.environ.get("PYTHONPATH", "")]
    path = os.pathsep.join(filter(None, folders))
    done = subprocess.run(
        [str(part) for part in command],
        env={**os.environ, "PYTHONPATH": path, **{k: str(v) for k, v in env.items()}},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert code is None or done.returncode == code, done.stdout + done.stderr
    return done


def job(name, *arguments, **options):
    """Runs the program `jobs/NAME.py` in a new Python."""
    return run(sys.executable, JOBS / f"{name}.py", *arguments, **options)


def copy_job(name, file):
    """Copies `jobs/NAME.py` to `file`, for a program whose name or folder matters."""
    return Path(shutil.copyfile(JOBS / f"{name}.py", file)).absolute()


def older_nsys(year):
    """The path of the nsys of 2022 or 2024. To run it, see the `use_nsys` fixture."""
    variable = {2022: "XPROF_TAGS_TEST_OLD_NSYS", 2024: "XPROF_TAGS_TEST_NSYS_2024"}[year]
    if not os.environ.get(variable):
        (pytest.fail if "nsys" in REQUIRED else pytest.skip)(f"{variable} isn't set")
    path = Path(os.environ[variable])
    return next(path.glob("**/target-linux-x64/nsys")) if path.is_dir() else path


def under_nsys(folder, *arguments, flags=("-t", "nvtx"), **options):
    """Runs Python under nsys. Returns the export's path and the finished process."""
    out = Path(folder).absolute() / "capture"
    command = ["nsys", *NSYS_FLAGS, *flags, "--export", "sqlite", "-o", out]
    done = run(*command, sys.executable, *arguments, cwd=folder, **options)
    convert_leftover_streams(folder)
    if nsys_lost_the_process(out.with_suffix(".sqlite")):
        pytest.skip(NSYS_LOST_THE_PROCESS)
    return out.with_suffix(".sqlite"), done


def convert_leftover_streams(folder):
    """Exports the recordings that the nsys on PATH failed to convert.

    A race in the importer of 2024.3 fails about one conversion in 300. This doesn't run the job
    again, so a recording that is itself at fault still fails the test. That importer can also
    fail after it has written a whole capture. It then leaves the recording beside the capture.
    """
    for stream in Path(folder).rglob("capture.qdstrm"):
        export, capture = stream.with_suffix(".sqlite"), stream.with_suffix(".nsys-rep")
        if capture.exists():
            continue
        installation = Path(shutil.which("nsys")).resolve().parents[1]
        run(next(installation.glob("*/QdstrmImporter")), "-i", stream)
        run("nsys", "export", "-t", "sqlite", "-f", "true", "-o", export, capture)


def under_old_nsys(folder, *arguments, **options):
    """The same with nsys 2022.4, which leaves it to another program to convert its stream."""
    root, out = Path(os.environ["XPROF_TAGS_TEST_OLD_NSYS"]) / "usr/lib", Path(folder) / "old"
    nsys = older_nsys(2022)
    command = [nsys, *NSYS_FLAGS, "-t", "nvtx", "-o", out, sys.executable]
    done = run(*command, *arguments, cwd=folder, **options)
    importer = root / "nsight-systems/host-linux-x64/QdstrmImporter"
    run(importer, "-i", out.with_suffix(".qdstrm"), LD_LIBRARY_PATH=root / "x86_64-linux-gnu")
    run(nsys, "export", "-t", "sqlite", "-o", out.with_suffix(".sqlite"), f"{out}.nsys-rep")
    return out.with_suffix(".sqlite"), done


class Event(NamedTuple):
    start: int
    end: int | None
    name: str
    kind: str  # range, overlap, mark or own
    thread: int
    color: int | None = None
    payload: int | None = None
    native: bool = False

    @property
    def ms(self):
        return (self.end - self.start) / 1e6


def trace_files(folder="xprof_out"):
    return sorted(Path(folder).glob("*.trace.json"))


def trace_events(folder="xprof_out"):
    """The events of finished trace files, which must be strict JSON, but no collections."""
    events = []
    for file in trace_files(folder):
        raw = json.loads(file.read_text())
        ends = {event["id"]: event["ts"] for event in raw if event["ph"] == "e"}
        for event in raw:
            if event["ph"] in "Xbi" and event["name"] != "garbage collection":
                args, start = event.get("args", {}), round(event["ts"] * 1000)
                end = start + round(event.get("dur", 0) * 1000)
                end = round(ends[event["id"]] * 1000) if event["ph"] == "b" else end
                kind = {"X": "range", "b": "overlap", "i": "mark"}[event["ph"]]
                kind = "own" if event["cat"] == "xprof_tags" else kind
                color = 0xFF000000 | int(args["color"][1:], 16) if "color" in args else None
                name, thread = event["name"], event["tid"]
                events.append(Event(start, end, name, kind, thread, color, args.get("step")))
    return sorted(events, key=lambda event: event.start)


def has_nvtx_table(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'NVTX_EVENTS'").fetchall())


def nsys_lost_the_process(path):
    """Whether a capture lacks even the greeting that nsys's own library sends from the process.

    That greeting doesn't depend on this library, so its absence can't hide a fault here.
    Each process sends its own, and a child's can arrive when the launched process's doesn't.
    """
    if not Path(path).exists():
        return False
    try:
        with contextlib.closing(sqlite3.connect(path)) as db:
            messages = db.execute("SELECT globalPid, text FROM DIAGNOSTIC_EVENT").fetchall()
    except sqlite3.DatabaseError:
        return False

    def processes_with(words):
        return {process for process, text in messages if words in text}

    greeted = processes_with("injection library initialized")
    if not greeted and processes_with("No NVTX events collected"):
        return True
    launched = processes_with("Process was launched by the profiler")
    return bool(launched - greeted) and not has_nvtx_table(path)


def nsys_events(path):
    """Only the nvtx package registers its names, so a name in `text` came another way."""
    assert Path(path).exists(), f"nsys wrote no capture: {path}"
    assert has_nvtx_table(path), f"nsys wrote a capture with no NVTX table at all: {path}"
    with contextlib.closing(sqlite3.connect(path)) as db:
        domains = dict(db.execute("SELECT domainId, text FROM NVTX_EVENTS WHERE eventType = 75"))
        rows = db.execute(
            "SELECT start, end, coalesce(text, value), eventType, globalTid, color, int64Value, "
            "text IS NOT NULL, domainId FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId "
            "WHERE eventType IN (34, 59, 60) ORDER BY start"
        ).fetchall()
    events = []
    for start, end, name, kind, *rest, domain in rows:
        end = start if kind == 34 else end
        kind = {34: "mark", 59: "range", 60: "overlap"}[kind]
        if domains.get(domain) in (None, "xprof_tags"):
            events.append(Event(start, end, name, "own" if domain else kind, *rest))
    return events


#: What uncoloured ranges get from torch, the nvtx package, Paddle and MXNet.
DEFAULT_COLORS = (None, 0x000000FF, 0x0000FF00, 0xFFCB4B16)


def timeline(events):
    """Events as lines: `<step 1>`, `outer/inner #AARRGGBB`, `~start-end range`, `!mark`."""
    lines, stacks = [], {}
    for event in events:
        if event.kind == "own":
            lines.append(f"<step {event.payload}>" if event.name == "step" else f"<{event.name}>")
            continue
        stack = stacks.setdefault(event.thread, [])
        stack[:] = [outer for outer in stack if outer.end > event.start]
        line = {"range": "", "overlap": "~", "mark": "!"}[event.kind] + event.name
        line = "/".join([*(outer.name for outer in stack), line])
        lines.append(line if event.color in DEFAULT_COLORS else f"{line} #{event.color:08X}")
        if event.kind == "range":
            stack.append(event)
    return lines


def rows(report, **wanted):
    """A report's tags by their paths."""
    tags = [tag for tag in report["tags"] if wanted.items() <= tag.items()]
    return {"/".join(tag["path"]): tag for tag in tags}


def problems(report):
    """A report's warnings, without the one about host times that MXNet always gets."""
    return [each for each in report["warnings"] if not each.startswith("These are host times")]


def counts(report, **wanted):
    return {path: tag["count"] for path, tag in rows(report, **wanted).items()}


def names(records):
    """The names of what `testing.capture()` gave."""
    return [record.name for record in records]


def paths(records):
    """What `testing.capture()` gave, as `outer/inner`."""
    return ["/".join(record.path) for record in records]


def depth():
    """How many ranges are open on this thread."""
    return len(stack.thread.stack)


class Hostile:
    """An object that raises when it is printed, hashed, compared or tested for truth."""

    def __str__(self):
        raise RuntimeError

    __hash__ = __eq__ = __bool__ = __str__


def lacks_a_driver(backend):
    """On their CUDA builds, Paddle's and MXNet's own profilers raise without one."""
    return "hooks" in REQUIRED and backend != "torch" and not shutil.which("nvidia-smi")


def trace_metadata(name, folder="xprof_out"):
    """The `args` of the built-in traces' lines of one kind. The files needn't be finished."""
    return [event["args"] for event in _trace_lines(folder) if event["name"] == name]


def trace_notes(folder="xprof_out"):
    return {k: v for args in trace_metadata("xprof_tags notes", folder) for k, v in args.items()}


def measured(key, folder="xprof_out"):
    """For each range's name, the values under `key` that were attached to its calls."""
    events, values = _trace_lines(folder), {}
    name_at = {(e["tid"], round(e["ts"] * 1000)): e["name"] for e in events if e["ph"] == "X"}
    for event in events:
        if event["name"] == "xprof_tags measurement" and key in event["args"]:
            name = name_at[event["tid"], event["args"]["start_ns"]]
            values.setdefault(name, []).append(event["args"][key])
    return values


def _trace_lines(folder):
    files = sorted(Path(folder).rglob("*.trace.json"))
    lines = [line for file in files for line in file.read_text().splitlines()]
    return [json.loads(line.removesuffix(",")) for line in lines if line.startswith("{")]


def is_old_torch():
    """Whether this is a release with the limits that the docs give for torch 2.4 and 2.8."""
    import torch

    return torch.__version__ < "2.9"

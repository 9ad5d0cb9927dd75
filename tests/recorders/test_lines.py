"""The sampler of Python stacks is true, keeps secrets, and leaves the job alone."""

import json
import linecache
import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from support import job, profiler_on, run, trace_metadata
from xprof_tags import analysis
from xprof_tags.recorders import lines
from xprof_tags.recorders.sampler.source_text import without_strings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="lines are sampled only on Linux")


def samplers_of(pid):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            text = command.read_text(errors="replace")
        except OSError:
            continue
        if "sampler.main" in text and f'"pid": {pid},' in text:
            found.append(int(command.parent.name))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def _no_earlier_sampler():
    lines.forget_idle_sampler()
    wait_until(lambda: not samplers_of(os.getpid()))


def run_script(source, name="train.py"):
    header = "import time\nfrom xprof_tags import Profiler\nprof = Profiler(enabled=True)\n"
    Path(name).write_text(header + source, "utf-8")
    done = run(sys.executable, name)
    assert done.stderr == ""
    return analysis.load("xprof_out")["lines"]


@pytest.mark.slow
def test_each_kind_of_work_gets_its_true_share():
    truth = json.loads(job("causes/line_mix", XPROF_TAGS_ENABLED=1).stdout)["shares"]
    shares = Counter()
    for line in analysis.load("xprof_out")["lines"]:
        shares[line["function"]] += line["share"] * (line["tag"] == "work")
    assert {name: shares[name] for name in truth} == pytest.approx(truth, abs=0.1)


def test_a_line_is_the_users_deepest_with_its_call_and_its_caller():
    Path("données.py").write_text(
        "import queue\ndef 读(): queue.Queue().get(timeout=0.01)\n", "utf-8"
    )
    line, *_ = run_script(
        "import contextlib, queue, données\n"
        "for _ in prof.steps(range(50)):\n"
        "    with prof.range('load'), contextlib.suppress(queue.Empty):\n"
        "        données.读()\n"
    )
    assert (line["tag"], line["file"], line["line"]) == ("load", "données.py", 2)
    assert (line["function"], line["call"].endswith(".get")) == ("读", True)
    assert (line["caller"]["file"], line["caller"]["source"]) == ("train.py", "données.读()")


def test_the_gil_is_found_in_this_python():
    check = (
        "import os; from xprof_tags.recorders.sampler.main import _checked_layout\n"
        "import ctypes; layout, call = _checked_layout(), ctypes.pythonapi.PyThreadState_Get\n"
        "call.restype, at = ctypes.c_void_p, layout.gil_holder_address\n"
        "print(ctypes.c_void_p.from_address(at).value == call(), ctypes.c_int.from_address(at + 8))"
    )
    assert run(sys.executable, "-c", check).stdout == "True c_int(1)\n"


def test_the_jobs_own_files_dont_hide_the_samplers_imports():
    Path("tokenize.py").write_text("raise SystemExit")
    Path("sub").mkdir()
    (line,) = run_script("for _ in prof.steps(range(50)): time.sleep(0.01)", "sub/train.py")[:1]
    assert line["file"] == "sub/train.py"


def test_a_program_on_the_command_line_is_the_users():
    loop = "for _ in xprof_tags.Profiler(enabled=True).steps(range(50)): time.sleep(0.01)"
    run(sys.executable, "-c", f"import time, xprof_tags\n{loop}")
    assert [analysis.load("xprof_out")["lines"][0][key] for key in ("file", "line")] == [
        "<string>",
        2,
    ]


def test_no_string_and_no_value_is_stored():
    found = run_script(
        "token = 'hunter' + str(2)\n"
        "for _ in prof.steps(range(50)):\n"
        "    time.sleep(0.01); len(f'{token} swordfish')  # len('opensesame')\n"
    )
    assert found[0]["source"] == 'time.sleep(0.01); len("...")'
    (trace,) = Path("xprof_out").iterdir()
    assert not any(word in trace.read_text() for word in ("hunter", "swordfish", "opensesame"))


def test_a_file_that_was_edited_since_the_start_gives_no_source():
    found = run_script(
        "open(__file__, 'w').write('other = 1\\n' * 9)\n"
        "for _ in prof.steps(range(50)): time.sleep(0.01)\n"
    )
    assert (found[0]["line"], found[0]["source"]) == (5, None)


def test_a_notebooks_cell_has_its_source(monkeypatch):
    cell, name = "for _ in prof.steps(range(50)):\n    time.sleep(0.01); 'x'\n", "<ipython-input-1>"
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    with profiler_on() as prof:
        exec(compile(cell, name, "exec"), {"prof": prof, "time": time})
    assert analysis.load("xprof_out")["lines"][0]["source"] == 'time.sleep(0.01); "..."'


@pytest.mark.parametrize(
    ("source", "blanked"),
    [
        ("""f(b'a', r"b\\"", x)""", ['f("...", "...", x)']),
        ("""f(f"{g('a')} b", 1)""", ['f("...", 1)']),
        ('f("""a\nb\nc""", "d")', ['f("..."', '"..."', '"...", "...")']),
        ("f('a\\\nb')", ['f("..."', '"...")']),
        ("é = 'a'  # f('b')", ['é = "..."']),
        ("f('never ends", []),
    ],
)
def test_strings_are_blanked(source, blanked):
    assert without_strings(source.splitlines(True)) == blanked


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "printed"),
    [
        ("wait_for_all_children", ""),
        ("count_signals", "[] 0.005"),
        ("trace_as_a_debugger", "True None"),
        ("train_on_another_thread", ""),
        ("interrupt_a_collection", "interrupted 1000000"),
    ],
)
def test_the_job_is_left_alone(what, printed):
    done = job("causes/beside_the_sampler", what)
    assert (done.stdout.strip(), done.stderr) == (printed, "")
    assert "time.sleep(0.01)" in [line["source"] for line in analysis.load("xprof_out")["lines"]]


def test_a_killed_job_keeps_its_lines_and_leaves_no_sampler():
    pid = job("causes/beside_the_sampler", "get_killed", code=-signal.SIGKILL).stdout.strip()
    wait_until(lambda: not samplers_of(pid))
    assert analysis.load("xprof_out")["lines"][0]["function"] == "train"


def test_there_is_no_sampler_without_lines():
    with profiler_on(lines=False) as prof:
        for _ in prof.steps(range(20)):
            time.sleep(0.01)
            assert not samplers_of(os.getpid())
    assert not trace_metadata("xprof_tags samples")


@pytest.mark.slow
def test_one_sampler_serves_window_after_window_and_then_ends(monkeypatch):
    monkeypatch.setattr(lines, "_IDLE_S", 2)
    samplers = set()
    for folder in ("first", "second"):
        with profiler_on(output_dir=folder) as prof:
            for _ in prof.steps(range(50)):
                time.sleep(0.01)
            samplers.update(samplers_of(os.getpid()))
        assert analysis.load(folder)["lines"][0]["source"] == "time.sleep(0.01)"
    assert len(samplers) == 1
    wait_until(lambda: not samplers_of(os.getpid()))


def test_the_trace_goes_on_if_the_sampler_dies(said):
    with profiler_on() as prof:
        for step, _ in prof.steps(range(30)):
            if step == 10:
                wait_until(lambda: samplers_of(os.getpid()))
                os.kill(samplers_of(os.getpid())[-1], signal.SIGKILL)
            time.sleep(0.02)
    assert len(said("no lines of code")) == 1
    assert analysis.load("xprof_out")["steps"]["count"] == 30


def test_a_frozen_program_is_not_started_again(said, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with profiler_on() as prof:
        prof.start()
    assert len(said("no Python executable")) == 1

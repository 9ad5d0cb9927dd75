"""Files as people have them: foreign, re-saved, damaged or hostile."""

import gzip
import json
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import JOBS, TESTS, counts, rows, run, under_nsys
from traces import MS, kineto, line, loop, memory_loop, span, step, timed_loop, write
from xprof_tags import ConfigError, Profiler, analysis
from xprof_tags._settings import config

STEPS = [{"data": 1, "work": 2, None: 1}] * 4


def report_figures(path, **options):
    report = analysis.load(path, **options)
    return report["steps"], report["tags"], report["warnings"]


def resaved(text):
    """The same trace as other tools and editors might save it, by the name of the variant."""
    events = json.loads(text)
    return {
        "pretty": json.dumps(events, indent=4).encode(),
        "object": json.dumps({"x": [1], "traceEvents": events[::-1]}, sort_keys=True).encode(),
        "windows": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        "utf-16": text.encode("utf-16"),
        "gzip": gzip.compress(text.encode()),
    }


@pytest.mark.parametrize("variant", resaved("[]"))
def test_a_resaved_trace_reads_the_same_under_any_name(variant):
    path = loop("clean.json", STEPS)
    Path("dé jà vu").mkdir()
    Path("dé jà vu/a b.txt").write_bytes(resaved(path.read_text())[variant])
    Path("dé jà vu/log.json").write_text('{"loss": 1}')
    assert report_figures("dé jà vu") == report_figures(path)
    assert report_figures([path, "dé jà vu"]) == report_figures(path)


def test_steps_come_from_names_or_from_a_tag():
    tags = [span(f"Iter-{n}-work", 10 * n, 10 * n + 4) for n in (3, 4, 5)]
    outer = [span("batch", 10 * n - 1, 10 * n + 5) for n in (3, 4, 5)]
    path = write("a.json", *tags, *outer)
    steps = analysis.load(path)["steps"]
    assert (steps["count"], steps["first"], steps["total_ns"]) == (3, 3, 24 * MS)
    steps = analysis.load(path, step_tag="batch")["steps"]
    assert (steps["count"], steps["total_ns"], steps["untagged_ns"]) == (3, 18 * MS, 6 * MS)


def test_steps_narrow_everything():
    report = analysis.load(kineto("a.json", 10, 2), steps="2:5")
    assert (report["steps"]["count"], report["gpu"]["kernels"]) == (3, 3)
    assert (counts(report), report["tags"][0]["gpu_ns"]) == ({"forward": 3}, 6 * MS)
    groups = [step(n, n, n + 1) + span("work", n, n + 0.5) for n in range(1, 5)]
    paths = (
        write("b", span("epoch", 0, 9), *groups),
        write("w", span("x", 1, 2), span("x", 3, 4), worker=True, pid=2),
    )
    report = analysis.load(paths, steps="3:")
    assert counts(report) == {"epoch": 1, "epoch/work": 2, "x": 1}
    assert rows(report)["epoch"]["total_ns"] == 2 * MS


def test_a_pytorch_trace_of_2021():
    link = {"args": {"correlation": 5}}
    events = [
        *span("forward", 0, 9, "12", cat="Operator"),
        *span("aten::linear", 1, 5, "12", cat="Operator"),
        *span("aten::addmm", 2, 5, "12", cat="Operator"),
        *span("cudaLaunchKernel", 3, 4, "12", cat="Runtime", **link),
        *span("gemm", 20, 27, "stream 7", cat="Kernel", **link),
    ]
    Path("a").write_text(json.dumps({"traceEvents": events}))
    (tag,) = analysis.load("a")["tags"]
    assert (tag["name"], tag["gpu_ns"]) == ("forward", 7 * MS)
    assert [(op["name"], op["total_ns"] / MS) for op in tag["operators"]] == [
        ("aten::addmm", 3),
        ("aten::linear", 1),
    ]


def database(path="a.sqlite"):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value)")
        db.execute("CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid)")
        ranges = [(n, n + 5 if n else None, 59, "x", 1 << 24) for n in range(0, 9000, 10)]
        db.executemany("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?, ?)", ranges)
    return Path(path).read_bytes()


def test_a_database_with_few_columns_gzipped_or_not():
    Path("b?#%.gz").write_bytes(gzip.compress(database()))
    for path in ("a.sqlite", "b?#%.gz"):
        report = analysis.load(path)
        assert counts(report) == {"x": 899}
        assert report["warnings"] == [f"{path}: The report leaves out 1 range that never ended."]


def foreign_database():
    with closing(sqlite3.connect("f")) as db, db:
        db.execute("CREATE TABLE people (name)")
    return Path("f").read_bytes()


#: Makers of unreadable files, by the words that the error message must contain.
BAD_FILES = {
    "is empty": lambda: b"",
    "is not a trace": lambda: b"\x89PNG\r\n" + bytes(99),
    "reads Chrome trace JSON": lambda: b'{"a": [1, 2]}',
    "not an Nsight Systems export": foreign_database,
    "database is damaged": lambda: database()[:6000],
    "nested deeper than the limit": lambda: b'{"traceEvents": [' + b"[" * 200_000,
    "limit of 200 times its size": lambda: gzip.compress(b"[" + b" " * (70 << 20)),
    "gzip data is damaged": lambda: b"\x1f\x8b\x08" + b"\xff" * 99,
    "damaged in line 3": lambda: loop("x", STEPS).read_bytes().replace(b'"X"', b"X", 1),
    "Upgrade": lambda: loop("x", STEPS).read_bytes().replace(b'"format": 1', b'"format": 3'),
    "cProfile file is damaged": lambda: b"\xfb\xa9\x03z",
    "nsys": lambda: b"NVIDIA Tegra Profiler Report 1@2\n",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_input_gets_one_line_and_exit_2(cli, cause):
    Path("bad.file").write_bytes(BAD_FILES[cause]())
    code, out, err = cli("report", "bad.file")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("xprof-tags: bad.file: ")
    assert cause in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "missing: No such file"),
        (["empty"], "empty: This folder contains no trace"),
        (["a", "--steps", "7:9"], "has steps 0 to 3"),
        (["a", "--steps", "9:7"], "contains no steps"),
        (["a", "--steps", "7"], "Write A:B"),
        (["a", "--step-tag", "nope"], "No range is named 'nope'"),
        (["a", "-o", "a"], "was not overwritten"),
        (["a", "-o", "no/such.html"], "no/such.html: The file cannot be written"),
    ],
)
def test_bad_arguments(cli, arguments, cause):
    Path("empty").mkdir()
    loop("a", STEPS)
    code, _, err = cli("report", *arguments)
    assert (code, cause in err) == (2, True)


def test_a_trace_that_is_cut_off_or_has_nothing_says_so(cli):
    text = loop("a", STEPS).read_text()
    Path("cut").write_text(text[: text.index("Iter-3-data")])
    code, out, err = cli("report", "cut")
    assert (code, "3 steps" in out, "middle of an event" in err) == (0, True, True)
    assert "1 malformed or unknown" in cli("report", write("odd", span("x", 0, 1, cat="User")))[2]
    assert "contains no ranges" in cli("report", write("none"))[2]
    for form in ("table", "html"):
        path = write("zero", step(0, 1, 1), span("x", 1, 1))
        assert "took no time" in cli("report", path, "--format", form)[2]


@pytest.mark.nsys
def test_an_nsys_report_is_read_without_touching_its_folder_or_showing_secrets(tmp_path, cli):
    export, _ = under_nsys(tmp_path, JOBS / "analysis/unended_range.py", MY_TOKEN="hunter2")
    assert b"hunter2" in export.read_bytes()
    Path("in").mkdir()
    shutil.copy(export.with_suffix(".nsys-rep"), "in/renamed")
    for paths in ("in", export, ["in", export], tmp_path):
        report = analysis.load(paths)
        assert (counts(report), report["steps"]["count"]) == ({"data": 3, "work": 3}, 3)
    assert os.listdir("in") == ["renamed"]
    assert rows(report)["work"]["color"] == "#FF0000"
    for form in ("table", "json", "csv", "html", "perfetto"):
        _, out, err = cli("report", export, "--format", form)
        assert "hunter2" not in out + err
        assert "1 range that never ended" in err


@pytest.mark.slow
def test_a_closed_pipe_a_full_disk_and_an_ascii_terminal():
    path = write("a", *(span(f"卷积 {n}", n, n + 1) for n in range(3000)))
    command = f"{sys.executable} -m xprof_tags report {path}"
    assert run("sh", "-c", f"{command} --format json | head -1").stderr == ""
    if os.path.exists("/dev/full"):
        assert "No space left" in run("sh", "-c", f"{command} > /dev/full", code=2).stderr
    assert "\\u5377\\u79ef N" in run("sh", "-c", command, PYTHONIOENCODING="ascii").stdout


def test_a_long_read_shows_progress_on_a_terminal_only(cli, monkeypatch):
    path, clock = loop("a.json", STEPS), iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert cli("report", path)[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Reading a.json" in cli("report", path)[2]


fuzzing = settings(max_examples=300, suppress_health_check=list(HealthCheck))
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4)), max_size=4)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(
        ["X", "b", "e", "B", "E", "M", "i", "kernel", "user", "xprof_tags", "step", 2**62]
    ),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


def edited(data, changes):
    """Replace stretches of bytes. An SQLite file keeps its length, so that its pages line up."""
    for place, length, new in changes:
        at = int(place * len(data))
        data = data[:at] + new + data[at + (len(new) if data[:3] == b"SQL" else length) :]
    return data


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trace", "kineto", "database", "gzip"])
def test_damaged_bytes_never_give_a_traceback(cli, kind):
    trace = (TESTS / "fixtures/format-1.trace.json").read_bytes()
    data = {"trace": trace, "gzip": gzip.compress(trace, mtime=0), "database": database()}
    data["kineto"] = Path(kineto("k", 3, 2)).read_bytes()

    @fuzzing
    @given(edits)
    def check(changes):
        Path("fuzzed").write_bytes(edited(data[kind], changes))
        assert cli("report", "fuzzed", "--format", "json")[0] in (0, 2)

    check()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["trace", "kineto", "device time", "memory"])
def test_odd_values_never_give_a_traceback(cli, kind):
    error = line("error", type="KeyError", message="x", step=1, path=["x"])
    source = {
        "trace": TESTS / "fixtures/format-1.trace.json",
        "kineto": kineto("k", 6, 2),
        "device time": timed_loop("d", [{"data": (2, 1), "x": (1, 2)}] * 2, error),
        "memory": memory_loop("m", [{"x": 1}] * 8),
    }[kind]
    forms = st.sampled_from(["table", "json", "html", "perfetto"])

    @fuzzing
    @given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 99), values), max_size=5), forms)
    def check(changes, form):
        whole = json.loads(Path(source).read_text())
        events = whole["traceEvents"] if kind == "kineto" else whole
        for which, field, value in changes:
            event = events[which % len(events)]
            args = event.get("args") if isinstance(event.get("args"), dict) else {}
            places = [(event, key) for key in event] + [(args, key) for key in args]
            owner, key = places[field % len(places)]
            owner[key] = value
        Path("fuzzed").write_text(json.dumps(whole))
        assert cli("report", "fuzzed", "--format", form)[0] in (0, 2)
        assert cli("diff", source, "fuzzed")[0] in (0, 2)

    check()


toml_values = st.one_of(
    values.map(json.dumps), st.sampled_from(["nan", "inf", "1e400", "1979-05-27", "'9'", "'0-'"])
)


@fuzzing
@given(st.dictionaries(st.sampled_from(list(config.VARIABLES)), toml_values, max_size=3), edits)
def test_a_config_file_is_taken_or_refused_by_name(table, changes):
    text = "".join(f"{key} = {value}\n" for key, value in table.items())
    Path("xprof_tags.toml").write_bytes(edited(text.encode(), changes[:1]))
    try:
        message = Profiler().describe()
    except ConfigError as error:
        message = str(error)
    assert any(words in message for words in ("xprof_tags.toml", "Profiling is off", "backend: "))

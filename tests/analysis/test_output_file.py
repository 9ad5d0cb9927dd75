"""`-o` never writes over a trace, and a file that it replaces keeps its mode."""

import cProfile
import gzip
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from traces import kineto, loop
from xprof_tags import analysis

STEPS = [{"data": 1, "work": 2}] * 8


def database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE NVTX_EVENTS (eventType)")


def rewritten(change):
    return lambda path: path.write_bytes(change(loop("source", STEPS).read_bytes()))


TRACES = {
    "built-in": rewritten(bytes),
    "cut off": rewritten(lambda data: data[:300]),
    "damaged": rewritten(lambda data: data.replace(b'"work"', b"}{", 1)),
    "gzipped": rewritten(gzip.compress),
    "UTF-16": rewritten(lambda data: data.decode().encode("utf-16")),
    "torch": lambda path: kineto(path, 3, 1),
    "cProfile": lambda path: cProfile.run("pass", str(path)),
    "nsys export": database,
    "nsys report": lambda path: path.write_bytes(b"NVIDIA Tegra Profiler Report 1"),
    "nsys stream": lambda path: path.write_bytes(b"U3w[END]NVIDIA Nsight Systems Stream 2022"),
}


@pytest.mark.parametrize("kind", TRACES)
def test_a_trace_that_is_no_input_is_not_overwritten(cli, kind):
    TRACES[kind](first := Path("rank0.json"))
    before, other = first.read_bytes(), loop("rank1.json", STEPS)
    os.symlink(first, "link.html")
    for command in (["report", other], ["diff", other, other]):
        for output in (first, "link.html"):
            code, _, err = cli(*command, "-o", output)
            assert (code, f"{output}: This file is a trace" in err) == (2, True)
    with pytest.raises(analysis.TraceError, match="is a trace"):
        analysis.Report(other).save(first)
    assert first.read_bytes() == before


@pytest.mark.parametrize("name", ["r.txt", "r.json", "r.csv", "r.html", "r.perfetto"])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_earlier_output_is_replaced_and_keeps_its_mode(cli, name, mode):
    assert cli("report", loop("a", [{"older": 1}]), "-o", name)[0] == 0
    os.chmod(name, mode)
    assert cli("report", loop("a", [{"newer": 1}]), "-o", name)[0] == 0
    assert ("newer" in Path(name).read_text(), os.stat(name).st_mode & 0o777) == (True, mode)
    assert sorted(os.listdir()) == ["a", name]


def test_an_export_gives_way_only_to_an_export_of_something_else(cli):
    cli("report", loop("a", STEPS), "--format", "perfetto", "-o", "all.json")
    before = Path("all.json").read_bytes()
    assert cli("report", "a", "-o", "all.json")[0] == 2
    assert cli("report", "all.json", "--format", "perfetto", "-o", "all.json")[0] == 2
    assert Path("all.json").read_bytes() == before

"""What else a folder of traces may hold: our own output, and damaged files."""

import gzip
import json
import marshal
import shutil
from pathlib import Path

import pytest

from support import TESTS, counts
from traces import loop
from xprof_tags import analysis
from xprof_tags.analysis import read

STEPS = [{"data": 1, "work": 2}] * 4
RECORDED_NAME = "20250219-120000-rank1-node1-2-1.trace.json"


def test_our_own_output_is_not_counted_again(cli):
    loop("out/a.json", STEPS, pid=77)
    expected = analysis.load("out")
    for form in ("perfetto", "json", "csv", "html", "table") * 2:
        assert cli("report", "out", "--format", form, "-o", f"out/{form}.json") == (0, "", "")
    for form in ("json", "table"):
        assert cli("diff", "out", "out", "--format", form, "-o", f"out/diff.{form}")[0] == 0
    export = Path("out/perfetto.json").read_text()
    Path("out/zipped.gz").write_bytes(gzip.compress(export.encode()))
    Path("out/pretty").write_text(json.dumps(json.loads(export), indent=2, sort_keys=True))
    shutil.copy(TESTS / "fixtures/unmarked-export.json", "out")
    assert analysis.load("out") == expected


def test_an_export_opens_by_name_or_alone(cli):
    Path("alone").mkdir()
    cli("report", loop("a.json", STEPS), "--format", "perfetto", "-o", "alone/all.json")
    cli("report", "a.json", "-o", "alone/report.html")
    Path("old").mkdir()
    shutil.copy(TESTS / "fixtures/unmarked-export.json", "old")
    for path in ("alone", "alone/all.json", "old", "old/unmarked-export.json"):
        report = analysis.load(path)
        assert (counts(report), report["warnings"]) == ({"data": 4, "work": 4}, [])


def late_damage():
    text = loop("x", [{"lost": 1}] * 9000, rank=1, pid=2).read_bytes()
    return text[:-900] + text[-900:].replace(b"\n", b"@", 1)


def half_a_cprofile():
    return marshal.dumps({("a.py", 1, "f"): (1, 1, 1.0, 1.0, {}), ("a.py", 2, "g"): (1, {})})


DAMAGED = {
    "late in the JSON": late_damage,
    "zeroed": lambda: bytes(500),
    "empty": lambda: b"",
    "gzip": lambda: b"\x1f\x8b\x08" + b"\xff" * 99,
    "database": lambda: b"SQLite format 3\0" + b"\xff" * 999,
    "cProfile": half_a_cprofile,
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_file_is_named_and_leaves_nothing_behind(cli, kind):
    good, bad = str(loop("out/a.json", STEPS)), f"out/{RECORDED_NAME}"
    expected = analysis.load("out")
    Path(bad).write_bytes(DAMAGED[kind]())
    trace = read.read(["out"])
    assert (trace.files, sorted(trace.seen_files)) == ([good], [bad, good])
    assert trace.functions == {}
    assert [warning.partition(": ")[0] for warning in trace.warnings] == [bad]
    assert analysis.load("out") == expected | {"warnings": trace.warnings}
    assert cli("report", good, bad)[0] == 2
    Path(good).unlink()
    code, _, err = cli("report", "out")
    assert (code, err.startswith(f"xprof-tags: {bad}: "), err.count("\n")) == (2, True, 1)


def test_a_worker_that_wrote_nothing_and_deep_json_get_no_warning():
    loop("out/a.json", STEPS)
    Path("out", RECORDED_NAME.replace("rank1", "rank1-worker")).touch()
    Path("out/tree.json").write_text("[" * 200_000)
    assert analysis.load("out")["warnings"] == []

"""The table, the CSV and the merged trace. The pages are in test_pages.py."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from support import counts
from traces import line, loop, overlapping, span, step, table_lines, write
from xprof_tags import analysis
from xprof_tags.analysis.render import long_names

HOSTILE = ['</td><img src=x onerror="document.title=1">', "=cmd|' /C calc'!A0", 'a,"b"\n{{ 7*7 }}']


@pytest.fixture
def job():
    for rank in (0, 1):
        steps = [{"data": 30, "forward": 10 + n, **dict.fromkeys(HOSTILE, 1)} for n in range(8)]
        loop(f"job/{rank}.json", steps, rank=rank)
    write("job/w.json", span("decode", 1, 9), overlapping("task", 2, 20), worker=True, pid=2)
    return "job"


def test_the_default_table_fits_a_screen_and_keeps_the_longest(cli):
    many = [span(f"op {n // 2}", n, n + 0.5) for n in range(19_000)]
    path = write("a", *many, span("outer", 20_000, 20_100), span("inner", 20_001, 20_099))
    lines = cli("report", path)[1].splitlines()
    assert len(lines) <= 50
    assert max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines[-3:]] == ["outer", "inner", "and"]


def test_all_shows_every_rank(job, cli):
    assert "Rank 1" not in cli("report", job)[1]
    assert "Rank 1" in cli("report", job, "--all")[1]


def test_csv_cells_stay_text(job, cli):
    table = list(csv.DictReader(io.StringIO(cli("report", job, "--format", "csv")[1])))
    names = [row["name"] for row in table if (row["rank"], row["worker"]) == ("1", "False")]
    assert names == ["data", "forward", HOSTILE[0], "'" + HOSTILE[1], 'a,"b"\\n{{ 7*7 }}']
    assert (table[0]["count"], table[0]["total_ns"]) == ("8", "240000000")


def test_the_merged_trace_has_every_rank_and_worker_and_reads_back(job, cli):
    assert cli("report", job, "--format", "perfetto", "-o", "all.json")[:2] == (0, "")
    events = json.loads(Path("all.json").read_text())["traceEvents"]
    titles = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted(titles.values()) == ["rank 0", "rank 0 worker 2", "rank 1"]
    merged, parts = analysis.load("all.json"), analysis.load(job)
    assert (merged["tags"], merged["steps"]) == (parts["tags"], parts["steps"])
    assert counts(merged, worker=True) == {"decode": 1, "task": 1}


def test_a_narrow_terminal(job, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    out = cli("report", job)[1]
    assert (max(map(len, out.splitlines())) <= 60, "median" in out) == (True, True)


def shown_names(cli, names):
    out = cli("report", loop("a", [dict.fromkeys(names, 5)] * 3))[1]
    assert max(map(cell_len, out.splitlines())) <= 80
    return [row.rsplit(maxsplit=5)[0] for row in table_lines(out) if row.split()[-3] == "3"]


def test_a_long_name_keeps_whole_words_from_both_ends(cli):
    (name,) = shown_names(cli, ["autograd::engine::evaluate_function: ConvolutionBackward0"])
    assert name == "autograd::engine...ConvolutionBackward0"


@pytest.mark.parametrize("pattern", ["{}.START.END", "START.{}.END", "START.END.{}"])
def test_long_names_keep_what_tells_them_apart(cli, pattern):
    pattern = pattern.replace("START", "model.encoder.block").replace(
        "END", "self_attention.output.projection.dense"
    )
    words = ["query", "key", "value"]
    names = shown_names(cli, map(pattern.format, words))
    assert all("..." in name and word in name for name, word in zip(names, words, strict=True))


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab卷_A.#: ", max_size=60), max_size=4), st.integers(8, 40))
def test_shortened_names_fit_and_short_ones_stay(names, width):
    for name, short in zip(names, long_names.shorten(names, width), strict=True):
        assert cell_len(short) <= width
        assert short == name or cell_len(name) > width


def test_a_line_of_code_keeps_its_place_and_its_start(cli):
    source = "loss = criterion(model(images.to(device)), labels.to(device)) / accumulation_steps"
    samples = [value for ms in range(1, 61) for value in (ms * 1000 + 500, 0, 1)]
    code = line("line", id=1, file="train.py", line=7, function="f", source=source)
    path = write("a", step(0, 1, 61), code, line("samples", start_ns=0, samples=samples))
    assert re.search(r"\ntrain.py:7  loss = criterion\(model\(.*\.\.\. ", cli("report", path)[1])


def test_diff_answers_for_every_pass_before_any_table(cli):
    steps = [{"forward": 5, "backward": 10}] * 20 + [{"validate": 5}] * 20
    slower = steps[:20] + [{"validate": 15}] * 20
    out = cli("diff", loop("a", steps), loop("b", slower))[1]
    assert out.index("takes the same time") < out.index("is slower") < out.index("before")

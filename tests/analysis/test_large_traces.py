"""The paths that only long files and long arrays take give what the plain ones give."""

import json
import random
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import counts, run
from traces import kineto, span, timed_loop
from xprof_tags import analysis
from xprof_tags.analysis.model import Names, intervals
from xprof_tags.analysis.read import json_events

#: Ways to write an event, and to separate two, that msgspec refuses or that hide an event's end.
QUIRKS = {
    "NaN": lambda text: text.replace("{", '{"loss": NaN, ', 1),
    "a tab in a string": lambda text: text.replace("{", '{"note": "a\tb", ', 1),
    "half a surrogate pair": lambda text: text.replace("{", '{"note": "\\ud800", ', 1),
    "nested events": lambda text: text[:-1] + ', "more": [{"pid": 1},\n{"pid": 2}]}',
    "a repeated comma": lambda text: text + ",",
    "another order": lambda text: json.dumps(json.loads(text), sort_keys=True, indent=1),
    "times as strings": lambda text: json.dumps(
        {key: str(v) if key in ("ts", "dur") else v for key, v in json.loads(text).items()}
    ),
    "a missing comma": lambda text: text + '{"ph": "M", "name": "note"}',
}


@pytest.mark.parametrize("chunk_length", [100, 5000, 1 << 18])
@pytest.mark.parametrize("share", [0.02, 1])
@pytest.mark.parametrize("kind", ["built-in", "PyTorch"])
def test_quirks_and_chunk_edges_change_nothing(kind, share, chunk_length, monkeypatch):
    if kind == "PyTorch":
        events = json.loads(Path(kineto("a", 400, 3)).read_text())["traceEvents"]
    else:
        events = json.loads(timed_loop("a", [{"données": (2, 1), "x": (1, 2)}] * 300).read_text())
    expected, rng = analysis.load("a"), random.Random(0)
    lines = [json.dumps(event, ensure_ascii=False) for event in events]
    quirks = list(QUIRKS.values())
    lines = [rng.choice(quirks)(line) if rng.random() < share else line for line in lines]
    Path("a").write_text("[" + ",\n".join(lines) + "]", encoding="utf-8")
    monkeypatch.setattr(json_events, "_CHUNK_LENGTH", chunk_length)
    assert analysis.load("a") == expected
    assert expected["steps"]["count"] in (300, 400)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_that_is_cut_off_or_damaged(encoding):
    lines = timed_loop("a", [{"x": (1, 1)}] * 2000).read_text().splitlines()
    Path("a").write_text("\n".join(lines[:5003]) + '\n{"ph": "X", "na', encoding=encoding)
    report = analysis.load("a")
    assert (counts(report), "middle of an event" in report["warnings"][0]) == ({"x": 1000}, True)
    lines[7000] = "@" + lines[7000]
    Path("a").write_text("\n".join(lines), encoding=encoding)
    with pytest.raises(analysis.TraceError, match="damaged in line 7001 "):
        analysis.load("a")


parts = st.sampled_from(
    ["Iter-", "Iter-3-", "-", "12", "9" * 18, "x", "\n", "\r", ", seq = 4", "²"]
)


@given(st.lists(st.lists(parts, max_size=4).map("".join), max_size=6))
def test_names_are_split_alike_one_by_one_and_together(raw_names):
    one_by_one, together = Names(), Names()
    expected = list(map(one_by_one.add_tag, raw_names))
    assert list(zip(*together.add_tags(raw_names), strict=True)) == expected
    assert together == one_by_one


def test_long_arrays_of_times():
    start = 10**18 + np.arange(0, 1000, 10)
    offsets = np.random.default_rng(0).integers(0, 1000, 100_000)
    times, expected = 10**18 + offsets, offsets // 10 * 4 + np.minimum(offsets % 10, 4)
    assert (intervals.time_before(start[::-1], start + 4, times) == expected).all()
    assert (intervals.disjoint_time_before(start, start + 4, times) == expected).all()
    index = intervals.index_of(start, start + 4, times)
    assert (index == np.where(offsets % 10 < 4, offsets // 10, -1)).all()


def test_msgspec_is_imported_only_to_read_json():
    code = "import sys, xprof_tags.cli; print('msgspec' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout == "False\n"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["[%s]", "[[%s]]", '{"a": {"b": [%s]}}', '{"traceEvents": [%s]}'])
def test_millions_of_empty_objects_are_refused_without_being_built(form):
    Path("a.json").write_text(form % ("{}," * 10_000_000 + "{}"))
    tracemalloc.start()
    try:
        with pytest.raises(analysis.TraceError, match=r"not a trace|entries are no events"):
            analysis.load("a.json")
        assert tracemalloc.get_traced_memory()[1] < 300e6  # As objects, they take 720 MB.
    finally:
        tracemalloc.stop()


def test_a_long_value_beside_the_events_is_passed_over():
    events = json.dumps([{"pid": 1, **span("x", 0, 1)[0]}])
    Path("a.json").write_text(
        f'{{"a": [{"{}," * 3_000_000}"é"], "traceEvents": {events}}}', "utf-8"
    )
    assert [tag["name"] for tag in analysis.load("a.json")["tags"]] == ["x"]

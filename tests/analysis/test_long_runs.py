"""Reports on runs of hours, from the real recorder. Only its clock is made up."""

import itertools
import json
import time
from pathlib import Path

import pytest

from long_runs import shrink_limits
from support import TESTS, counts, profiler_on, rows
from traces import MS
from xprof_tags import analysis
from xprof_tags.analysis.read import skimming
from xprof_tags.recorders import machine

pytestmark = pytest.mark.slow
STEP = {"data": 5, "forward": 20, "backward": 25}


def record(steps, folder="xprof_out", rank=0, epoch_steps=10**9):
    """Each step maps tags to milliseconds. Those in its entry `after` run between steps."""
    now = [time.perf_counter_ns()]

    def run(tags):
        for name, duration in tags.items():
            with prof.range(name):
                now[0] += round(duration * MS)

    with pytest.MonkeyPatch.context() as patch:
        shrink_limits(patch.setattr, factor=20)
        patch.setattr(time, "perf_counter_ns", lambda: now[0])
        patch.setattr(machine, "_SCHEDULER_FILE", "missing")
        patch.setattr(machine._HelperClock, "read_if_due", lambda self: None)
        patch.setenv("RANK", str(rank))
        with profiler_on(output_dir=folder, lines=False) as prof:
            for number, tags in enumerate(steps):
                prof.profile_setup(number % epoch_steps)
                run({name: ms for name, ms in tags.items() if name != "after"})
                prof.end_step()
                run(tags.get("after", {}))
                now[0] += 1000
    return folder


def findings(report):
    return {each["id"]: each for each in report["findings"]}


def test_a_healthy_run_has_exact_figures_and_no_finding(cli):
    report = analysis.load(record([STEP] * 3000))
    steps = report["steps"]
    assert (steps["count"], steps["mean_ns"], steps["median_ns"]) == (3000, 50 * MS, 50 * MS)
    assert {name: row["step_share"] for name, row in rows(report).items()} == pytest.approx(
        {"data": 0.1, "forward": 0.4, "backward": 0.5}
    )
    assert (report["findings"], report["warnings"], steps["kept"] < 1000) == ([], [], True)
    plot = report["ranks"][0]["plot"]
    assert (plot["steps"][0], plot["steps"][-1] > 2800) == (0, True)
    assert plot["step_ns"] == pytest.approx([50 * MS] * len(plot["steps"]))
    assert "Slowest" not in cli("report", "xprof_out")[1]


def test_one_freak_step_distorts_no_finding_but_is_named(cli):
    steps = [STEP] * 3000
    steps[1], steps[2999] = ({**STEP, "data": 9000},) * 2  # Both are in every sample.
    steps[1700] = {**STEP, "forward": 60_000}
    report = analysis.load(record(steps, epoch_steps=1000))
    assert list(findings(report)) == ["stalls"]
    stalls = report["findings"][0]
    assert stalls["evidence"].startswith("3 of 3,000 steps stall")
    assert 'step 700 of the 2nd epoch, in "forward"' in stalls["evidence"]
    assert stalls["saving_ns"] == pytest.approx((2 * 8995 + 59_980) * MS / 3000)
    first, *others = report["steps"]["slowest"]
    assert (first["step"], first["total_ns"], first["path"]) == (700, 60_030 * MS, ["forward"])
    assert [each["path"] for each in others[:3]] == [["data"], ["data"], None]
    assert cli("report", "xprof_out", "-o", "page.html")[0] == 0
    assert "<b>step 700 of the 2nd epoch:</b> 60s" in Path("page.html").read_text()


def test_frequent_stalls_keep_their_period_and_share():
    steps = [{**STEP, "log": 150} if number % 3 == 2 else STEP for number in range(3000)]
    stalls = findings(analysis.load(record(steps)))["stalls"]
    assert stalls["evidence"].startswith("In a sample of")
    assert "every 3rd step stalls" in stalls["evidence"]
    assert stalls["saving_ns"] == pytest.approx(50 * MS, rel=0.15)


def test_a_slow_middle_is_found_though_the_first_and_the_newest_steps_are_quick():
    steps = [{**STEP, "data": 80} if 1000 <= number < 2500 else STEP for number in range(3000)]
    report = analysis.load(record(steps))
    assert rows(report)["data"]["step_share"] == pytest.approx(42.5 / 87.5)
    first = report["findings"][0]
    assert first["id"] == "data-bound"
    assert first["saving_ns"] == pytest.approx(42.5 * MS, rel=0.15)
    onset = first["evidence"].partition("That begins at ")[2].partition(".")[0]
    numbers = [int(word) for word in onset.split() if word.isdigit()]
    assert numbers[0] <= 1000 <= numbers[-1] < numbers[0] + 200


def test_a_rare_evaluation_counts_whether_or_not_it_was_kept():
    steps = [STEP] * 3000
    steps[777] = steps[1777] = {**STEP, "after": {"evaluate": 50_000}}
    report = analysis.load(record(steps))
    assert counts(report)["evaluate"] == 2
    assert report["steps"]["outside_ns"] == pytest.approx(100_000 * MS, rel=0.001)
    assert "40.0% of the time is outside the steps" in findings(report)["outside-steps"]["evidence"]


def test_each_pass_has_its_own_totals():
    report = analysis.load(record(([STEP] * 300 + [{"data": 5, "predict": 10}] * 200) * 6))
    found = [(each["steps"]["count"], each["steps"]["mean_ns"]) for each in report["passes"]]
    assert (found, report["steps"]["count"]) == ([(1800, 50 * MS), (1200, 15 * MS)], 3000)
    assert counts(report) == {"data": 3000, "forward": 1800, "backward": 1800, "predict": 1200}


def test_occasional_tags_leave_room_for_another_pass():
    periods = {"log": 2, "plot": 3, "save": 5, "upload": 7, "sync": 11}
    train = [STEP | {tag: 3 for tag, each in periods.items() if n % each == 0} for n in range(2400)]
    report = analysis.load(record([*train, *[{"data": 5, "predict": 10}] * 600]))
    assert [each["steps"]["count"] for each in report["passes"]] == [2400, 600]


def test_a_pass_that_the_sample_lacks_is_no_stall():
    report = analysis.load(record(([STEP] * 1000 + [{"predict": 4000}] * 4) * 2 + [STEP] * 1000))
    found = [(each["name"], each["steps"]["count"]) for each in report["passes"]]
    assert found == [('steps with "backward"', 3000), ('steps with "predict"', 8)]
    assert (report["findings"], report["steps"]["count"]) == ([], 3008)


def test_passes_that_the_totals_cant_tell_apart_are_one():
    names = ("".join(each) for each in itertools.product("abcdefgh", repeat=4))
    steps = [{next(names): 30, "forward": 20} for _ in range(2000)]
    steps[1500:] = [each | {"save": 100} for each in steps[1500:]]
    report = analysis.load(record(steps))
    assert all(each["steps"] for each in report["passes"])
    assert (report["steps"]["count"], counts(report)["forward"]) == (2000, 2000)


def test_a_short_window_counts_for_no_more_than_its_steps():
    record([STEP] * 3000)
    report = analysis.load(record([{**STEP, "data": 205}] * 200))
    assert report["steps"]["mean_ns"] == 62.5 * MS
    assert all(each["saving_ns"] < 30 * MS for each in report["findings"])


def test_thousands_of_tags_make_no_large_totals():
    layers = {f"layer {a}{b}{c}": 1 for a in "abcdefgh" for b in "abcdefgh" for c in "abcdefgh"}
    (file,) = Path(record([layers] * 40)).iterdir()
    assert max(map(len, file.read_text().splitlines())) < 20_000
    report = analysis.load(file)
    assert (report["steps"]["kept"] < 20, counts(report)) == (True, dict.fromkeys(layers, 40))


def test_diff_takes_what_runs_between_steps_from_the_totals(cli):
    for folder, at, evaluate_ms in (("a", 1, 5000), ("b", 901, 5000), ("slow", 901, 50_000)):
        steps = [STEP] * 2000
        steps[at] = {**STEP, "after": {"evaluate": evaluate_ms}}
        record(steps, folder)
    code, out, _ = cli("diff", "a", "b", "--fail-slower", "10%")
    assert (code, "evaluate" in out) == (0, False)
    assert cli("diff", "a", "slow", "--fail-slower", "10%")[0] == 1


def test_a_selection_or_an_export_says_that_it_lacks_steps(cli):
    record([STEP] * 3000)
    assert cli("report", "xprof_out", "-o", "all.perfetto")[0] == 0
    for report in (analysis.load("xprof_out", steps="100:"), analysis.load("all.perfetto")):
        assert 100 < report["steps"]["count"] < 1000
        assert (report["steps"]["mean_ns"], report["findings"]) == (pytest.approx(50 * MS), [])
        assert "has dropped most of its steps" in report["warnings"][0]


def test_diff_goes_by_the_samples_and_says_when_they_miss_something(cli):
    rare = [STEP] * 2000
    rare[900] = {**STEP, "checkpoint": 40_000}
    runs = {"a": [STEP] * 2000, "same": [STEP] * 2000, "rare": rare}
    runs["slower"] = [{**STEP, "forward": 40}] * 2000
    for folder, steps in runs.items():
        record(steps, folder)
    results = [
        cli("diff", "a", each, "--fail-slower", "10%") for each in ("same", "slower", "rare")
    ]
    assert [code for code, _, _ in results] == [0, 1, 2]
    assert "goes from 50ms to 70ms. But a long run" in results[2][2]


@pytest.mark.parametrize("damage", ['"count":-1,"x":', '"count":"many","x":', '"count":1e99,"x":'])
def test_damaged_totals_are_not_believed(damage):
    (file,) = Path(record([STEP] * 2000)).iterdir()
    file.write_text(file.read_text().replace('"count":', damage))
    report = analysis.load(file)
    assert report["steps"]["count"] < 1000
    assert ["malformed" in each for each in report["warnings"]] == [True, False]


def test_of_many_large_ranks_only_some_are_read_and_the_odd_one_is_among_them(monkeypatch, cli):
    waits = {"data": 5, "forward": 20, "all_reduce": 45}
    usual, odd = (
        next(Path(record([tags] * 1500, folder)).iterdir())
        for folder, tags in (("usual", waits), ("odd", {**waits, "data": 45, "all_reduce": 5}))
    )
    Path("all").mkdir()
    for rank in range(40):
        first, header, *rest = (odd if rank == 29 else usual).read_text().splitlines(True)
        facts = json.loads(header[:-2])
        facts["args"] |= {"rank": rank, "world_size": 40, "host": f"node{rank}"}
        name = usual.name.replace("rank0", f"rank{rank}")
        Path("all", name).write_text("".join([first, json.dumps(facts), ",\n", *rest[:-3]]))
    monkeypatch.setattr(skimming, "SKIM_FROM_BYTES", 1000)
    report = analysis.load("all")
    assert [rank["steps"]["count"] for rank in report["ranks"]] == [1500] * 40
    assert sum(rank["steps"]["kept"] > 0 for rank in report["ranks"]) == skimming.FULL_RANKS
    assert (report["findings"][0]["id"], report["findings"][0]["rank"]) == ("straggler", 29)
    _, out, err = cli("report", "all")
    assert "Only the totals of 24 ranks" in err
    assert "40 ranks (0, 1, 2, ...) never closed" in err
    assert [line.split()[0] for line in out.splitlines()[-4:]] == ["rank", "median", "29", "The"]
    assert len(out.splitlines()) <= 50
    assert cli("report", "all", "-o", "page.html")[0] == 0


def test_a_stored_trace_of_format_2():
    report = analysis.load(TESTS / "fixtures/format-2.trace.json.gz")
    assert (report["steps"]["count"], report["steps"]["mean_ns"]) == (1500, 70 * MS)
    assert counts(report) == dict.fromkeys(STEP, 1500)
    first = report["steps"]["slowest"][0]
    assert (first["step"], first["path"], report["warnings"]) == (700, ["data"], [])

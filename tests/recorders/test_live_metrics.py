"""`on_metrics` hands over figures that agree with the report, and `count` gives a rate."""

import csv
import io
import json
import time

import numpy
import pytest

from loops import LOOPS, Samples
from support import FRAMEWORKS, OTHER_BACKEND, profiler_on
from traces import MS, line, span, step, write
from xprof_tags import Profiler, analysis


def train(prof, steps):
    for number, _ in prof.steps(range(steps)):
        with prof.profile_tag(number, "forward"), prof.range("inner"):
            time.sleep(0.002)
        with prof.range(f"Batch {number}"):
            prof.count(samples=8, seconds=0.25)
        prof.count(samples=numpy.int64(8))


def test_the_figures_are_those_of_the_report(said):
    rows = []
    with profiler_on() as prof:
        prof.on_metrics(rows.append, every=10)
        train(prof, 25)
    report = analysis.load("xprof_out", steps="10:20")
    tags = [f"{tag}_{kind}" for tag in ("data", "forward", "Batch N") for kind in ("ms", "share")]
    assert list(rows[1]) == ["step", "step_ms", *tags, "samples_per_s", "seconds_per_s"]
    assert [row["step"] for row in rows] == [9, 19]
    forward = next(tag for tag in report["tags"] if tag["name"] == "forward")
    expected = {
        "step_ms": report["steps"]["mean_ns"] / MS,
        "forward_share": forward["step_share"],
        "samples_per_s": 16e9 / report["steps"]["mean_ns"],
        "seconds_per_s": report["throughput"]["seconds"],
    }
    assert {key: rows[1][key] for key in expected} == pytest.approx(expected, rel=0.001)
    assert report["throughput"]["samples"] == pytest.approx(expected["samples_per_s"])
    assert not said()


def test_a_csv_writer_takes_every_row_across_epochs_and_new_tags(said):
    rows = []
    with profiler_on() as prof:
        prof.on_metrics(rows.append, every=4)
        train(prof, 6)
        for _ in prof.steps(range(6)):
            with prof.range("later"):
                pass
    csv.DictWriter(io.StringIO(), rows[0]).writerows(rows)
    assert [row["step"] for row in rows] == [3, 7, 11]
    assert {type(value) for row in rows for value in row.values()} == {int, float}


def test_a_callback_that_raises_is_logged_once(said):
    with profiler_on() as prof:
        prof.on_metrics(lambda figures: 1 / 0, every=1)
        train(prof, 3)
    assert len(said("ZeroDivisionError")) == 1
    assert analysis.load("xprof_out")["steps"]["count"] == 3


@pytest.mark.parametrize("amount", [numpy.ones(1), "8", -1, float("nan"), None])
def test_an_amount_that_is_no_plain_number_is_left_out(said, amount):
    with profiler_on() as prof:
        for _ in prof.steps(range(3)):
            prof.count(tokens=amount, samples=1)
    assert len(said("count(tokens=...)")) == 1
    assert list(analysis.load("xprof_out")["throughput"]) == ["samples"]


def test_with_profiling_off_nothing_is_called(said):
    rows, prof = [], Profiler(enabled=False)
    prof.on_metrics(rows.append, every=1)
    train(prof, 3)
    assert (rows, said()) == ([], [])


@pytest.mark.contract
def test_auto_takes_the_samples_from_the_loader(backend):
    if backend not in FRAMEWORKS:
        pytest.skip(OTHER_BACKEND)
    kit, rows = LOOPS[backend](), []
    net = kit.net()
    optimizer = kit.optimizer(net)
    with Profiler(enabled=True, auto_tag=True, device_time=False) as prof:
        prof.on_metrics(rows.append, every=2)
        for batch in type(kit.loader(1))(Samples(22), batch_size=4):
            kit.train(net, optimizer, batch)
        kit.evaluate(net, kit.loader(3))
    report = analysis.load("xprof_out")
    assert report["throughput"]["samples"] * report["steps"]["step_ns"] * 6 == pytest.approx(22e9)
    assert rows[0]["samples_per_s"] * rows[0]["step_ms"] == pytest.approx(4000)
    assert ("forward_ms" in rows[0]) == (backend != "mxnet")  # Its host times would mislead.


def throughput_of(kit, batches):
    net = kit.net()
    optimizer = kit.optimizer(net)
    with Profiler(enabled=True, auto_tag=True):
        for batch in batches():
            kit.train(net, optimizer, batch)
    return analysis.load("xprof_out")["throughput"]


@pytest.mark.torch
def test_a_batch_whose_first_dimension_is_not_its_samples_gives_no_rate():
    kit = LOOPS["torch"]()

    def batches():
        return kit.torch.utils.data.DataLoader(range(40), 8, collate_fn=lambda _: kit.tensor())

    assert throughput_of(kit, batches) == {}


@pytest.mark.torch
def test_two_loaders_in_a_step_give_no_rate():
    kit = LOOPS["torch"]()

    def batches():
        for labelled, unlabelled in zip(kit.loader(6), kit.loader(6), strict=True):
            yield labelled + unlabelled

    assert throughput_of(kit, batches) == {}


def test_on_a_gpu_the_figures_are_device_times_and_nothing_waits(gpu):
    gpu.require("torch")
    rows, waits = json.loads(gpu.job("gpu/live_metrics", XPROF_TAGS_ENABLED=1).stdout)
    assert [row["step"] for row in rows[:2]] == [4, 9]
    assert rows[1]["forward_ms"] > 15 > rows[1]["log_ms"]
    assert waits == 0


def run_of(path, samples, step_ms):
    groups = []
    for number in range(20):
        start = number * step_ms
        groups += [span("forward", start, start + step_ms), step(number, start, start + step_ms)]
        groups.append(line("step measurement", start_ns=start * MS, work={"samples": samples}))
    return write(path, *groups, window=(0, 20 * step_ms))


@pytest.mark.parametrize(
    ("samples", "step_ms", "verdict", "code"),
    [
        (32, 15, "faster", 0),
        (32, 20, "same", 0),
        (32, 30, "slower", 1),
        (8, 8, "slower", 1),
        (16, 15, "slower", 1),
    ],
)
def test_diff_judges_the_time_for_the_same_work(cli, samples, step_ms, verdict, code):
    paths = run_of("a", 16, 10), run_of("b", samples, step_ms)
    exit_code, out, _ = cli("diff", *paths, "--fail-slower", "10%", "--format", "json")
    result = json.loads(out)
    assert (exit_code, result["step"]["verdict"], result["tags"][0]["verdict"]) == (
        code,
        verdict,
        verdict,
    )
    for entry in (result["step"], result["tags"][0]):
        assert (entry["before_ns"], entry["ratio"]) == pytest.approx((10 * MS, step_ms / 10))
    assert ("For the same work" in cli("diff", *paths)[1]) == (samples != 16)


def test_the_rate_is_in_the_table_and_survives_an_export(cli):
    assert "1,600 samples/s" in " ".join(cli("report", run_of("a", 16, 10))[1].split())
    cli("report", "a", "-o", "b.perfetto")
    assert analysis.load("b.perfetto")["throughput"] == {"samples": 1600}

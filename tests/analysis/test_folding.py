"""Epochs, passes, numbered names and time outside steps, as the table and the findings see them."""

import time

import pytest

from support import counts, profiler_on
from traces import MS, line, measurement, overlapping, profile, span, step, table_lines, write
from xprof_tags import analysis

TRAIN = {"data": 1, "forward": 10, "backward": 20}
EVALUATE = {"data": 1, "forward": 10}
HEADER = {"format": 1, "rank": 0, "host": "h", "backend": "", "worker": False, "epoch_offset_ns": 0}


class Run:
    """Builds a trace, one thing after another."""

    def __init__(self):
        self.groups, self.now, self.number = [], 1, 0

    def tag(self, name, ms):
        self.groups.append(span(name, self.now, self.now + ms) if name else [])
        self.now += ms
        return self

    def steps(self, count, tags, first=None, inside=None):
        self.number = self.number if first is None else first
        began = self.now
        for _ in range(count):
            start = self.now
            for name, ms in tags.items():
                self.tag(name, ms)
            self.groups.append(step(self.number, start, self.now))
            self.number += 1
        if inside:
            self.groups.append(span(inside, began - 0.001, self.now))
            self.now += 0.001
        return self

    def empty_fetch(self):
        self.groups.append(step(self.number, self.now, self.now + 1))
        self.groups.append(span("empty fetch", self.now + 0.5, 0, ph="i", cat="xprof_tags"))
        return self.tag("data", 1)

    def save(self, name="a", **options):
        return write(name, *self.groups, **options)


def findings(path, **options):
    return {each["id"]: each["evidence"] for each in analysis.load(path, **options)["findings"]}


def passes(*paths):
    return {each["name"]: each["steps"]["count"] for each in analysis.load(paths)["passes"]}


@pytest.mark.parametrize(
    "epochs", [(None, "epoch"), ("Epoch 1", "Epoch 2"), ("epoch", None, "epoch")]
)
def test_a_range_around_steps_does_not_split_their_tags(cli, epochs):
    run = Run()
    for name in epochs:
        run.steps(10, {"data": 5, "forward": 5}, inside=name)
    path = run.save()
    assert list(findings(path)) == ["data-bound"]
    assert len([path for path in counts(analysis.load(path)) if path.endswith("data")]) == 2
    out = cli("report", path)[1]
    assert [line.split()[0] for line in table_lines(out)] == ["data", "forward", "(untagged)"]
    assert table_lines(out)[0].split()[:4] == ["data", "50.0%", "5ms", str(10 * len(epochs))]
    assert "Around whole steps" in out


def test_time_outside_steps_is_shown_with_its_tags(cli):
    run = Run().tag("setup", 5000)
    for _ in range(3):
        run.steps(10, TRAIN).tag("evaluate", 400).tag("forward", 10).tag(None, 90)
    path = run.steps(1, TRAIN).save()
    report = analysis.load(path, steps="0:31")
    assert (report["steps"]["outside_ns"], report["steps"]["total_ns"]) == (1500 * MS, 961 * MS)
    assert findings(path)["outside-steps"] == (
        '61.0% of the time is outside the steps, with 1.2s in "evaluate" and 270ms in no tag. '
        "Fixing this would save at most 48.4ms a step (61%)."
    )
    inside, outside = cli("report", path, "--steps", "0:31")[1].split("Outside the steps: 1.5s")
    assert [line.split()[3] for line in table_lines(inside)[:3]] == ["31"] * 3
    assert [line.split()[:3] for line in table_lines(outside)] == [
        ["evaluate", "48.8%", "3"],
        ["forward", "1.2%", "3"],
        ["(untagged)", "11.0%", "270ms"],
    ]
    assert analysis.load(path, steps="10:20")["steps"]["outside_ns"] == 0


def test_after_the_last_step_only_tags_give_a_finding():
    assert findings(Run().steps(10, TRAIN).tag(None, 5000).save()) == {}
    assert list(findings(Run().steps(10, TRAIN).tag("test", 5000).save())) == ["outside-steps"]


def test_the_time_between_two_windows_is_not_outside_steps():
    events = [{"ph": "M", "name": "xprof_tags", "args": HEADER}]
    for start in (0, 1000):
        events += overlapping("window", start, start + 15, "xprof_tags")
        events += step(0, start + 2, start + 12) + span("x", start + 2, start + 12)
    assert analysis.load(profile("a", events))["steps"]["outside_ns"] == 6 * MS


@pytest.mark.parametrize(("device_ms", "expected"), [(0.1, []), (50, ["outside-steps"])])
def test_a_wait_for_the_gpu_between_steps_is_no_cost(device_ms, expected):
    run = Run()
    for _ in range(10):
        run.groups += [
            measurement(run.now, of=of, device_ns=50 * MS)
            for of in ("measurement", "step measurement")
        ]
        run.steps(1, {"forward": 1}).groups.append(measurement(run.now, device_ns=device_ms * MS))
        run.tag("log", 49 + device_ms)
    run.groups.append(line("notes", device_time=True))
    assert list(findings(run.save())) == expected


@pytest.mark.parametrize(
    "boundary",
    [
        lambda run, tags, count: run.steps(count, tags, first=0),
        lambda run, tags, count: run.steps(count, tags).empty_fetch(),
        lambda run, tags, count: run.steps(count, tags),
    ],
)
def test_training_and_evaluation_are_judged_apart(cli, boundary):
    run = Run()
    for _ in range(2):
        boundary(run, TRAIN, 8)
        boundary(run, EVALUATE | {"data": 8}, 9)
    path = run.save()
    assert passes(path) == {'steps with "backward"': 16, 'steps without "backward"': 18}
    assert list(findings(path)) == ["data-bound"]
    assert findings(path)["data-bound"].startswith('In the steps without "backward", waiting in')
    training, evaluation = cli("report", path)[1].split("Details of the")[1:]
    assert [table_lines(out)[1].split()[1] for out in (training, evaluation)] == ["32.3%", "55.6%"]
    assert cli("report", path, "--format", "html")[1].count('<h2 class="pass">') == 2


@pytest.mark.parametrize(("save_ms", "share"), [(100, None), (1000, "38.6%")])
def test_time_outside_steps_is_a_share_of_all_passes(save_ms, share):
    run = Run().steps(50, TRAIN).steps(4, EVALUATE, first=0).tag("save", save_ms)
    found = findings(run.save())
    assert list(found) == ["outside-steps"] * bool(share)
    assert not share or found["outside-steps"].startswith(
        f'After the steps without "backward", {share}'
    )


def test_a_range_around_the_steps_of_one_pass_is_listed_only_there(cli):
    run = Run().steps(6, TRAIN)
    run.groups.append(span("validate", run.now - 1, run.now + 44))
    out = cli("report", run.steps(4, EVALUATE, first=0).steps(6, TRAIN, first=0).save())[1]
    assert [line.split() for line in out.splitlines() if line.startswith("validate")] == [
        ["validate", "1", "45ms", "45ms"]
    ]


def test_ranges_around_the_steps_tell_passes_apart():
    run = Run().steps(5, TRAIN, inside="train").steps(4, TRAIN, inside="tune")
    assert passes(run.save()) == {'steps in "train"': 5, 'steps in "tune"': 4}


def test_ranks_share_passes_though_one_has_tags_of_its_own():
    paths = [
        Run().steps(6, TRAIN | own).steps(4, EVALUATE, first=0).save(str(rank), rank=rank)
        for rank, own in enumerate([{"log": 20}, {"backward": 40}])
    ]
    assert list(passes(*paths).values()) == [6, 4]
    assert '"log" takes 20ms per step' in findings(paths)["straggler"]


@pytest.mark.parametrize(
    "run",
    [
        Run().steps(8, TRAIN).steps(8, TRAIN | {"log": 0.1}, first=0),
        Run().steps(8, TRAIN).steps(1, TRAIN | {"checkpoint": 99}, first=0),
        Run().steps(8, TRAIN).steps(8, TRAIN | {"ema": 20}),
    ],
)
def test_a_small_rare_or_new_tag_makes_no_pass(run):
    assert passes(run.save()) == {}


def test_the_passes_of_a_loop_like_resnet_50s():
    for tag, seconds in (("Training", 0.02), ("Evaluation", 0.005)):
        prof, index = profiler_on(start_step=3, stop_step=6), 0
        while not prof.profile_setup(index):
            index += 1
            with prof.profile_tag(index, tag):
                time.sleep(seconds)
    prof.close()
    # The tag of each window's last step has the next number, so that step is empty and is dropped.
    assert passes("xprof_out") == {'steps with "Training"': 2, 'steps with "Evaluation"': 2}
    assert "warm-up" not in findings("xprof_out")


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        ([f"Batch {n}" for n in range(5)], ["Batch N"]),
        ([f"batch_{n}" for n in range(12)] * 2, ["batch_N"]),
        ([f"rank 7 file {n}.jpg" for n in range(3)], ["rank 7 file N.jpg"]),
        ([f"{kind} {n}" for n in range(3) for kind in ("fc1", "fc2")], ["fc1 N", "fc2 N"]),
        (["stage 1", "stage 2", "stage 3"] * 2, ["stage 1", "stage 2", "stage 3"]),
        (["layer1", "layer2", "layer3"], ["layer1", "layer2", "layer3"]),
        ([f"layers.{n}" for n in range(12)] * 2, [f"layers.{n}" for n in range(12)]),
    ],
)
def test_numbered_names_that_each_occur_once_fold_in_the_table_only(cli, names, shown):
    path = write("a", *(span(name, at, at + 1) for at, name in enumerate(names)))
    lines = [
        line for line in table_lines(cli("report", path)[1]) if not line.startswith(("(", "Not"))
    ]
    assert [line.split("  ")[0] for line in lines] == shown
    assert set(counts(analysis.load(path))) == set(names)

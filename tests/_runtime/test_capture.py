"""The job's side of `xprof-tags capture`, with requests that the tests write themselves."""

import errno
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support import counts, depth, trace_events
from xprof_tags import Profiler, analysis
from xprof_tags._runtime.capture import identity, protocol, responder
from xprof_tags._runtime.capture.step_counter import StepCounter
from xprof_tags._runtime.windows import WINDOWS

FOLDER = Path("xprof_out")
REQUEST = FOLDER / ".xprof-request"
_ids = (f"20260101-000000-{number:06x}" for number in itertools.count())


class Clock:
    """Each step of a `Job` takes `step_s`."""

    now = 0.0

    def __call__(self):
        return self.now


class Job:
    def __init__(self, clock, step_s=1.0, **settings):
        self.prof = Profiler(start_step="request", backend="nvtx", **settings)
        self.clock, self.step_s = clock, step_s
        self.numbers = itertools.count()
        self.run(1)

    def run(self, count):
        for number in itertools.islice(self.numbers, count):
            self.clock.now += self.step_s
            assert self.prof.profile_setup(number) is False
            with self.prof.range("work"):
                pass


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(responder, "monotonic", clock := Clock())
    return clock


def status():
    (path,) = FOLDER.glob(".xprof-status-*")
    return json.loads(path.read_text())


def request_text(start=None, **fields):
    starts = {status()["process_id"]: start}
    usual = {"format": 1, "id": next(_ids), "step_count": 3, "record": None, "starts": starts}
    return json.dumps({**usual, "pid": 1, "pid_namespace": None, **fields})


def ask(start=None, **fields):
    """Writes a request, and returns the folder for its traces."""
    REQUEST.write_text(text := request_text(start, **fields))
    return FOLDER / f"capture-{json.loads(text)['id']}"


def steps_in(folder):
    return [event.payload for event in trace_events(folder) if event.name == "step"]


def test_each_request_is_served_once_in_a_folder_of_its_own(clock, said):
    job = Job(clock)
    job.run(4)
    assert not job.prof.active
    first = ask()
    first_request = REQUEST.read_text()
    job.run(10)
    second = ask(start=18, step_count=2)
    job.run(10)
    REQUEST.write_text(first_request)
    job.run(10)
    job.prof.close()
    assert (steps_in(first), steps_in(second)) == ([5, 6, 7], [18, 19])
    assert {Path(path).parent.name for path in job.prof.files} == {first.name, second.name}
    assert counts(analysis.load(FOLDER)) == {"work": 2}  # Each capture is a run of its own.
    assert not analysis.load(first)["warnings"] + analysis.load(second)["warnings"]
    assert not said()


def test_a_waiting_job_looks_once_a_second_and_its_ranges_are_idle(clock, monkeypatch):
    job, looks, read_request = Job(clock, step_s=1 / 64), [], protocol.read_request

    def count_look(folder):
        looks.append(clock.now)
        return read_request(folder)

    monkeypatch.setattr(protocol, "read_request", count_look)
    job.run(640)
    assert [later - earlier for earlier, later in itertools.pairwise(looks)] == [1.0] * 9
    assert [path.stat().st_size for path in FOLDER.iterdir()] == [1024]
    assert (status()["step"], status()["step_s"]) == (640, 1 / 64)
    assert not WINDOWS.paths.may_record[0]


def test_the_start_and_the_end_fall_between_looks(clock):
    job = Job(clock, step_s=1 / 64)
    folder = ask(start=100)
    job.run(110)
    assert steps_in(folder) == [100, 101, 102]
    assert (status()["stage"], status()["first_recorded"]) == ("done", 100)


def test_a_start_that_has_passed_records_nothing(clock):
    job = Job(clock)
    job.run(5)
    folder = ask(start=5)
    job.run(5)
    assert status()["stage"] == "missed"
    assert not folder.exists()


def test_a_request_for_another_process_is_only_answered(clock):
    job = Job(clock)
    folder = ask(starts={"0123456789ab": None})
    job.run(5)
    assert (status()["stage"], f"capture-{status()['request_id']}") == ("idle", folder.name)
    assert not folder.exists()


def test_a_rank_that_is_left_out_records_nothing(clock):
    job = Job(clock, ranks="1")
    folder = ask()
    job.run(5)
    assert not status()["records"]
    assert not folder.exists()


def test_request_alone_turns_profiling_on_and_never_stops_the_script(clock, said):
    Job(clock, enabled=False).run(3)
    assert not FOLDER.exists()
    job = Job(clock, enabled=True, stop_step=2)
    job.run(3)
    folder = ask()
    job.run(5)
    assert steps_in(folder) == [4, 5, 6]
    assert len(said()) == len(said("stop_step=2")) == 1


def test_a_job_with_no_steps_is_told_so(said):
    with Profiler(start_step="request") as prof, prof.range("work"):
        pass
    assert said("no step was reported")


def test_a_capture_goes_on_through_a_new_profiler_each_epoch(clock):
    for epoch in range(4):
        with Profiler(start_step="request") as prof:
            for _ in prof.steps(range(3)):
                clock.now += 1
        if epoch == 0:
            folder = ask(start=5, step_count=5)
    assert counts(analysis.load(folder))["data"] >= 5
    assert analysis.load(folder)["steps"]["count"] == 5
    assert [status()[key] for key in ("first_recorded", "last_recorded")] == [2, 0]


def test_a_capture_that_ends_with_the_profiler_is_done(clock):
    job = Job(clock)
    ask()
    job.run(3)
    job.prof.range_push("unended")
    job.prof.close()
    assert status()["stage"] == "done"
    job.prof.range_pop()
    assert depth() == 0
    assert counts(analysis.load(FOLDER)) == {"work": 3, "unended": 1}


def test_a_capture_outranks_start_and_stop(clock):
    job = Job(clock)
    job.prof.start()
    job.run(2)
    first = ask()
    job.run(5)
    second = ask()
    job.run(1)
    job.prof.stop()
    job.run(5)
    assert not job.prof.active
    assert (steps_in(first), steps_in(second)) == ([3, 4, 5], [8, 9, 10])
    assert steps_in(FOLDER) == [1, 2, 6, 7]


@pytest.mark.parametrize(
    ("job_setting", "asked", "suffixes"),
    [
        ("none", None, [".json"]),
        ("cprofile", None, [".prof"]),
        (None, ["trace", "cprofile"], [".json", ".prof"]),
        (None, [], []),
    ],
)
def test_the_recorders_are_the_requests_or_else_the_jobs(clock, job_setting, asked, suffixes):
    job = Job(clock, record=job_setting)
    folder = ask(record=asked)
    job.run(5)
    assert sorted(path.suffix for path in folder.iterdir()) == suffixes


@pytest.mark.parametrize(("how", "recorded"), [("deleted", 2), ("lapsed", 121), ("damaged", 121)])
def test_a_capture_ends_when_its_request_does(clock, how, recorded):
    job = Job(clock)
    folder = ask(step_count=10**9)
    job.run(2)
    if how == "deleted":
        REQUEST.unlink()
    elif how == "damaged":
        REQUEST.write_text("{")
    job.run(200)
    assert (status()["stage"], len(steps_in(folder))) == ("withdrawn", recorded)


def test_a_request_that_is_renewed_does_not_lapse(clock):
    job = Job(clock, step_s=100)
    folder = ask(step_count=5)
    for stamp in range(7):
        os.utime(REQUEST, (stamp, stamp))  # The disk's clock is far from the job's.
        job.run(1)
    assert len(steps_in(folder)) == 5


def make_huge():
    with REQUEST.open("w") as file:
        file.truncate(1 << 30)


def link_to_a_valid_request():
    Path("elsewhere").write_text(request_text())
    REQUEST.symlink_to(Path("elsewhere").absolute())


BAD_FIELDS = [
    {"id": "../../escaped"},
    {"id": "20260101-000000-000000/../../escaped"},
    {"id": "20260101-000000-000000\n"},
    {"format": 2},
    {"step_count": 0},
    {"step_count": True},
    {"step_count": 1e999},
    {"record": ["os.system"]},
    {"record": [[]]},
    {"record": "trace"},
    {"starts": [1]},
    {"start": "5"},
    {"pid": 10**30},
]
BAD_BYTES = [b"", b"\xff\xfe\0", b"[]", b'{"format":1}', b"[" * 500_000, b"9" * 5000]


@pytest.mark.parametrize(
    "damage",
    [
        *(lambda fields=fields: ask(**fields) for fields in BAD_FIELDS),
        *(lambda data=data: REQUEST.write_bytes(data) for data in BAD_BYTES),
        make_huge,
        link_to_a_valid_request,
        REQUEST.mkdir,
        lambda: os.mkfifo(REQUEST),
    ],
)
def test_a_damaged_request_is_ignored_with_one_warning(clock, said, damage):
    job, limit = Job(clock), sys.getrecursionlimit()
    damage()
    sys.setrecursionlimit(10**6)
    try:
        job.run(5)
    finally:
        sys.setrecursionlimit(limit)
    assert len(said()) == len(said("is ignored")) == 1
    assert (status()["step"], status()["request_id"]) == (5, None)
    assert not job.prof.files


def test_a_request_cannot_send_the_files_elsewhere(clock, said):
    job, elsewhere = Job(clock), Path("elsewhere").absolute()
    elsewhere.mkdir()
    ask().symlink_to(elsewhere)
    job.run(5)
    assert status()["stage"] == "failed"
    assert said("nothing is captured")
    folder = ask(output_dir=str(elsewhere))
    job.run(5)
    assert len(steps_in(folder)) == 3
    assert not list(elsewhere.iterdir())


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_a_status_is_never_written_through_something_else(clock, plant):
    job, other = Job(clock), Path("other").absolute()
    other.write_text("mine")
    (path,) = FOLDER.iterdir()
    path.unlink()
    plant(other, path)
    job.run(1)
    assert (other.read_text(), status()["step"]) == ("mine", 1)


def test_the_folder_may_be_deleted_or_blocked_at_any_time(clock, said):
    job = Job(clock)
    ask(step_count=100)
    job.run(2)
    shutil.rmtree(FOLDER)
    FOLDER.write_text("a file in the way")
    job.run(3)
    assert len(said("No status can be written")) == 1
    FOLDER.unlink()
    job.run(1)
    folder = ask()
    job.run(5)
    assert len(steps_in(folder)) == 3


def test_a_disk_that_refuses_writes_does_not_hurt_the_job(clock, said, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job = Job(clock)
    ask()
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", refuse)
        job.run(5)
    job.run(1)
    assert len(said("No space left")) == 2  # for the status, and for the trace
    assert status()["stage"] == "done"


def test_statuses_do_not_pile_up_and_other_users_can_read_them(clock):
    umask = os.umask(0o077)
    try:
        for _ in range(3):
            Job(clock).run(2)
            WINDOWS.at_exit()
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o777 for path in FOLDER.iterdir()] == [0o644]
    assert (status()["has_ended"], status()["step"]) == (True, 2)


@pytest.mark.parametrize(
    ("numbers", "positions", "stride"),
    [
        ([5000, 5001, 5002], [5000, 5001, 5002], 1),
        ([0, 10, 20, 0, 10], [0, 10, 20, 21, 31], 10),
        ([0, 1, 5000], [0, 1, 5000], 1),
        ([0, 0, 0], [0, 1, 2], 1),
        ([0, 1, "2", 0, 1], [0, 1, 2, 2, 3], 1),  # A step in quotes found no batch.
        ([0, 1, "2", 2, 3], [0, 1, 2, 2, 3], 1),
    ],
)
def test_positions_never_go_down(numbers, positions, stride):
    counter = StepCounter(numbers[0])
    found = [counter.position]
    for previous, number in itertools.pairwise(numbers):
        counter.advance(int(number), previous_was_discarded=isinstance(previous, str))
        found.append(counter.position)
    assert (found, counter.stride) == (positions, stride)


def test_the_innermost_launcher_gives_the_world_size(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_NTASKS": "4", "WORLD_SIZE": "many"})
    assert identity.world_size() is None
    os.environ.update(SLURM_STEP_NUM_TASKS="2", WORLD_SIZE="16")
    assert identity.world_size() == 16

"""When something is missing from a capture, `run` reports what it can, and names the cause."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from support import convert_leftover_streams, counts, older_nsys, run
from xprof_tags import analysis

FROM_THE_TRACE = "takes what nsys missed from the built-in trace"


def test_a_window_that_is_never_reached(launch, tool):
    assert "the window was never reached" in launch(tool, "loop", "--steps=50:60", code=7).stderr
    assert not list(Path("xprof_out").iterdir())


@pytest.mark.slow
def test_latest_does_not_report_the_run_before_an_empty_one(cli, launch):
    launch("builtin", "loop", code=7)
    time.sleep(1)  # A folder's name has whole seconds.
    launch("builtin", "loop", "--steps=50:60", code=7)
    code, _, err = cli("report", "xprof_out", "--latest")
    assert (code, "This is the newest run, and it has no trace" in err) == (2, True)


@pytest.mark.nsys
def test_a_misspelt_option_that_nsys_rejects_is_named(cli):
    code, _, err = cli("run", "--memroy", "--", sys.executable, "-c", "pass")
    assert (code, "Check `--memroy`, which `run` doesn't know" in err) == (2, True)


def test_a_script_with_no_annotations(cli, tool):
    code, _, err = cli("run", "--tool", tool, "--steps=50:60", "--", sys.executable, "-c", "pass")
    assert (code, "Add --auto" in err, "NVTX ranges of its own" in err) == (0, True, True)
    assert "no annotations" not in err
    assert not list(Path("xprof_out").iterdir())


@pytest.mark.nsys
def test_a_capture_with_no_nvtx_table_still_gives_a_report(launch):
    done = launch("nsys", "loop", "--trace=osrt", code=7)
    assert "a capture with no NVTX events. Add nvtx to --trace" in done.stderr
    assert FROM_THE_TRACE in done.stderr
    assert "8 steps" in done.stdout
    assert counts(analysis.load("xprof_out")) == {"data": 8, "work": 8}


@pytest.mark.nsys
@pytest.mark.parametrize("steps", [[], ["--steps=2:5"]])
def test_another_release_of_nsys_leaves_the_capture_whole(launch, tmp_path_factory, steps):
    # Outside the test's own folder, where a lost capture would turn a failure into a skip.
    ours = tmp_path_factory.mktemp("ours")
    arguments = [older_nsys(2024), ours]
    done = launch("nsys", "beside_another_nsys", *steps, arguments=arguments, cwd=ours, TMPDIR=ours)
    assert FROM_THE_TRACE not in done.stderr
    count = 3 if steps else 8
    assert counts(analysis.load(ours / "xprof_out")) == {"data": count, "work": count}


@pytest.mark.nsys
@pytest.mark.parametrize("flags", [[], ["--sample=process-tree"]])
def test_the_job_keeps_its_own_tmpdir(flags, tmp_path):
    script = "import os; print('TMPDIR is', os.environ['TMPDIR'])"
    done = run("xprof-tags", "run", *flags, "--", sys.executable, "-c", script, TMPDIR=tmp_path)
    assert f"TMPDIR is {tmp_path}\n" in done.stdout


@pytest.mark.nsys
@pytest.mark.parametrize("importer", ["missing", "failing"])
def test_a_recording_that_nsys_did_not_convert_is_named_and_kept(launch, use_nsys, importer):
    use_nsys(2024)
    nsys = older_nsys(2024)
    # nsys looks for its importer beside its own real path, so that one file must be a copy.
    copy = Path("installation", nsys.parent.name).absolute()
    copy.mkdir(parents=True)
    for file in set(nsys.parent.iterdir()) - {nsys}:
        (copy / file.name).symlink_to(file)
    shutil.copy(nsys, copy)
    if importer == "failing":
        real = next(nsys.parents[1].glob("*/QdstrmImporter"))
        failing = copy.parent / real.parent.name / real.name
        failing.parent.mkdir()
        failing.symlink_to(shutil.which("false"))

    path = os.pathsep.join([str(copy), os.environ["PATH"]])
    done = launch("nsys", "loop", "--steps=2:5", code=7, PATH=path)
    (stream,) = Path.cwd().glob("xprof_out/*/*.qdstrm")
    assert f"QdstrmImporter -i {stream}" in done.stderr
    assert (FROM_THE_TRACE in done.stderr, "3 steps" in done.stdout) == (True, True)
    assert "TMPDIR" not in done.stderr
    convert_leftover_streams("xprof_out")
    assert stream.exists()
    convert_leftover_streams("xprof_out")  # A recording beside its capture is left alone.
    assert counts(analysis.load(stream.with_suffix(".sqlite"))) == {"data": 3, "work": 3}


@pytest.mark.nsys
def test_a_window_that_nsys_cannot_see_points_to_the_jobs_warning(launch):
    Path("hidden").mkdir()
    Path("hidden/nvtx.py").write_text("raise ModuleNotFoundError(name='nvtx')")
    done = launch("nsys", "loop", "--steps=2:5", code=7, PYTHONPATH=str(Path("hidden").absolute()))
    assert "nsys wrote no capture. It never saw the window's NVTX range. If the job" in done.stderr
    assert FROM_THE_TRACE in done.stderr
    assert "3 steps" in done.stdout


@pytest.mark.nsys
def test_a_trigger_of_the_users_that_never_fires(launch):
    done = launch("nsys", "loop", "--steps=2:5", "-p", "never", code=7)
    assert "nsys wrote no capture. Check the flags" in done.stderr
    assert "3 steps" in done.stdout


@pytest.mark.nsys
@pytest.mark.parametrize(
    ("lag", "options", "is_cut"),
    [("short", [], False), ("endless", [], True), ("endless", ["--until-exit"], False)],
)
def test_nsys_waits_for_a_slower_rank_and_one_that_it_cuts_short_is_named(
    launch, lag, options, is_cut
):
    done = launch("nsys", "staggered_ranks", "--steps", "1:3", *options, STAGGERED_LAG=lag)
    assert ("window of rank 1. Its capture had ended" in done.stderr) == is_cut
    assert (FROM_THE_TRACE in done.stderr) == is_cut
    report, from_nsys = analysis.load("xprof_out"), analysis.load(Path().glob("*/*/*.sqlite"))
    assert counts(report, rank=0) == counts(report, rank=1) == {"data": 2, "work": 2}
    assert [rank["cut_short"] for rank in from_nsys["ranks"]] == [False, is_cut]
    assert all(tag["total_ns"] < 60e9 for tag in from_nsys["tags"])

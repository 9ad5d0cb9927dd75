"""`analysis.Report`, in a script and in a real Jupyter kernel."""

import json
import time
from pathlib import Path

import pytest

from support import JOBS, REQUIRED, counts, job, profiler_on
from traces import loop
from xprof_tags import analysis


def test_it_prints_and_saves_what_the_command_does(cli):
    path = loop("a", [{"data": 30, "forward": 10}] * 8)
    report = analysis.Report(path, "2:6")
    assert report.data == analysis.load(path, steps="2:6")
    assert f"{report}\n" == cli("report", path, "--steps=2:6")[1]
    for name in ("r.html", "r.json", "r.csv", "r.txt"):
        report.save(Path(name))
        cli("report", path, "--steps=2:6", "-o", f"cli-{name}")
        assert Path(name).read_text() == Path(f"cli-{name}").read_text()
    assert json.loads(Path("r.json").read_text()) == report.data


def test_it_never_overwrites_a_trace_and_names_a_missing_folder():
    report = analysis.Report(path := loop("a", [{"forward": 1}]))
    with pytest.raises(analysis.TraceError, match="is a trace"):
        report.save(path)
    with pytest.raises(analysis.TraceError, match="No such file or directory"):
        report.save("missing/r.html")


def test_a_profiler_that_wrote_nothing():
    with pytest.raises(analysis.TraceError, match="only if it is on"):
        analysis.Report(profiler_on(start_step=5).files)


def test_in_the_middle_of_a_step():
    prof = profiler_on()
    for step, _ in prof.steps(range(9)):
        with prof.range("forward"):
            time.sleep(0.03)  # In empty steps, losing the CPU once would make a finding.
        if step == 4:
            report = analysis.Report(prof.files)
    assert (report.data["steps"]["count"], report.data["findings"]) == (4, [])
    assert "still running" in " ".join(str(report).split())
    assert counts(analysis.Report(prof.files).data) == {"data": 9, "forward": 9}


@pytest.mark.browser
def test_a_notebook_shows_the_page(monkeypatch, tmp_path):
    nbclient = (__import__ if "browser" in REQUIRED else pytest.importorskip)("nbclient")
    from nbformat import v4

    for variable in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    sources = (JOBS / "analysis/notebook.py").read_text().split("# %%")[1:]
    notebook = v4.new_notebook(cells=[v4.new_code_cell(source) for source in sources])
    nbclient.NotebookClient(notebook, timeout=120).execute()
    (shown,), (printed,) = notebook.cells[1].outputs, notebook.cells[2].outputs
    assert '<span class="name">&lt;forward&gt;</span>' in shown.data["text/html"]
    assert "<html" not in shown.data["text/html"]
    assert shown.data["text/plain"].startswith("Rank 0 (nvtx): 5 steps")
    assert printed.text.startswith("Rank 0 (nvtx): 8 steps")


def test_two_runs_in_one_folder_are_named_and_the_newest_is_used(cli):
    for name in ("older", "newer"):
        job("analysis/one_tag", name, ENABLE_PROFILE=1)
    for command in (["report", "xprof_out"], ["diff", "xprof_out", "xprof_out"]):
        _, out, err = cli(*command)
        assert ("holds 2 runs" in err, "one_tag.py`" in err, "older" not in out) == (True,) * 3
        _, out, err = cli(*command, "--latest")
        assert ("runs" in err, "older" in out, "newer" in out) == (False, False, True)
    oldest = min(Path("xprof_out").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    assert cli("report", "xprof_out", "--latest", "-o", oldest)[0] == 2

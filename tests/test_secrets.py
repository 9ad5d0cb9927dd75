"""A token on the command line or in an exception's message reaches no file and no warning."""

import json
import shlex
from pathlib import Path

import pytest

from support import JOBS, job, trace_files, under_nsys
from xprof_tags import analysis
from xprof_tags._base import program_name

SECRET = "hf_s3cr3t"
SHOWN = ("table", "csv", "html", "perfetto")


def outputs(cli, path, formats):
    texts = [cli("report", path, "--format", each)[1:] for each in formats]
    texts += [cli("diff", path, path, "--format", each)[1:] for each in ("table", "json")]
    return "".join(out + err for out, err in texts)


def test_nothing_that_a_job_writes_has_the_secret(cli, backend):
    record = "trace,cprofile" + ",framework" * (backend == "torch")
    for _ in range(2):  # A folder with two runs gets a warning that names them.
        settings = {"XPROF_TAGS_RECORD": record, "XPROF_TAGS_BACKEND": backend}
        job("run/has_secrets", SECRET, code=1, XPROF_TAGS_ENABLED=1, **settings)
    assert not any(SECRET.encode() in file.read_bytes() for file in Path("xprof_out").iterdir())
    text = outputs(cli, "xprof_out", (*SHOWN, "json"))
    assert SECRET not in text
    assert 'PermissionError ended rank 0 in step 2, in "work".' in text
    assert "has_secrets.py`" in text


def test_a_secret_in_an_older_trace_is_not_shown(cli):
    for _ in range(2):
        job("run/has_secrets", "x", code=1, XPROF_TAGS_ENABLED=1)
    for file in trace_files():
        events = json.loads(file.read_text())
        for event in events:
            if event["name"] == "xprof_tags":
                event["args"]["command"] = f"python -u /work/train.py --token '{SECRET} cut of"
            elif event["name"] == "xprof_tags error":
                event["args"]["message"] = SECRET
        file.write_text(json.dumps(events))
    text = outputs(cli, "xprof_out", SHOWN)
    assert (SECRET in text, "`python train.py`" in text) == (False, True)
    assert analysis.load("xprof_out")["errors"][0]["message"] == SECRET


@pytest.mark.nsys
def test_a_secret_in_an_nsys_capture_is_not_shown(cli, tmp_path):
    capture, _ = under_nsys(tmp_path, JOBS / "run/has_secrets.py", SECRET, code=None, TOKEN=SECRET)
    text = outputs(cli, capture, (*SHOWN, "json"))
    assert (SECRET in text, "has_secrets.py" in text) == (False, True)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/python3.11 /home/me/train.py --key S", "python3.11 train.py"),
        ("python -u -X S -WS -W S --check-hash-based-pycs S 'a b.py' S", "python 'a b.py'"),
        ("python -m tools.train S", "python -m tools.train"),
        ("python -umtools.train S", "python -m tools.train"),
        ("python -uc S S", "python"),
        ("python -cS", "python"),
        ("python - S", "python"),
        ("python -- app/ S", "python app"),
        (r"'C:\Python\python.exe' 'C:\S\train.py'", "python.exe train.py"),
        ("env KEY=S python train.py", "env"),
        ("bash -c S", "bash"),
    ],
)
def test_a_programs_name(command, name):
    assert program_name.from_words(shlex.split(command)) == program_name.from_line(command) == name
    assert program_name.from_line(name) == name

import os
from pathlib import Path

import pytest

import xprof_tags
from support import job, trace_files
from xprof_tags import ConfigError, Profiler
from xprof_tags._settings.config import resolve


def setting(key, **keywords):
    return getattr(resolve(keywords)[0], key)


def test_a_keyword_wins_over_the_environment_which_wins_over_the_file(monkeypatch):
    assert setting("stop_step") is None
    Path("xprof_tags.toml").write_text("stop_step = 1")
    assert setting("stop_step") == 1
    Path("other.toml").write_text("stop_step = 2")
    monkeypatch.setenv("XPROF_TAGS_CONFIG", "other.toml")
    monkeypatch.setenv("PROFILE_STOP_STEP", "  ")
    assert setting("stop_step") == 2
    monkeypatch.setenv("PROFILE_STOP_STEP", "3")
    assert setting("stop_step") == 3
    assert setting("stop_step", stop_step=4) == 4


@pytest.mark.parametrize(
    ("variable", "typed", "key", "value"),
    [
        *(("ENABLE_PROFILE", word, "enabled", True) for word in ("1", " TRUE ", "Yes", "on")),
        *(("ENABLE_PROFILE", word, "enabled", False) for word in ("0", "False", "no", "OFF")),
        ("PROFILE_START_STEP", " 10 ", "start_step", 10),
        ("PROFILE_START_STEP", "Manual", "start_step", "manual"),
        ("PROFILE_START_STEP", " Request", "start_step", "request"),
        ("PROFILE_START_STEP", "request", "enabled", True),
        ("XPROF_TAGS_BACKEND", " NVTX", "backend", "nvtx"),
        ("XPROF_TAGS_RECORD", "Trace, trace", "record", ("trace",)),
        ("XPROF_TAGS_RECORD", "None", "record", ()),
        ("XPROF_TAGS_RANKS", "0, 4 - 7", "ranks", (range(1), range(4, 8))),
        ("XPROF_TAGS_RANKS", "ALL", "ranks", None),
        ("XPROF_TAGS_OUTPUT_DIR", " /a b/É ", "output_dir", "/a b/É"),
        ("XPROF_TAGS_AUTO_COLOR", "on", "auto_color", True),
        ("XPROF_TAGS_SYNC", "yes", "sync", True),
    ],
)
def test_values_are_read_as_people_type_them(monkeypatch, variable, typed, key, value):
    monkeypatch.setenv(variable, typed)
    assert setting(key) == value


def test_a_frameworks_long_name_works(backend):
    long_name = {"torch": "PyTorch", "paddle": "PaddlePaddle"}.get(backend, backend.upper())
    assert Profiler(backend=long_name).backend == backend


@pytest.mark.parametrize(
    ("keywords", "valid"),
    [
        ({"enabled": "maybe"}, "1, true, yes or on"),
        ({"start_step": -1}, "0 or more, or 'manual' or 'request'"),
        ({"start_step": True}, "whole number"),
        ({"stop_step": 2.5}, "whole number"),
        ({"stop_step": "manual"}, "whole number"),
        ({"backend": "tensorflow"}, "auto, torch, paddle, mxnet, nvtx"),
        ({"record": "trace,none"}, "auto, none, or any of trace"),
        ({"ranks": "7-4"}, "0,4-7"),
        ({"ranks": "-1"}, "0,4-7"),
        ({"ranks": []}, "0,4-7"),
        ({"output_dir": 3}, "folder"),
        ({"stop": 3}, "enabled, start_step, stop_step"),
        ({"stop_step": 1, "start_step": 2}, "first step after the window"),
    ],
)
def test_a_bad_setting_is_named_with_its_origin_and_what_is_valid(keywords, valid):
    with pytest.raises(ConfigError) as caught:
        Profiler(**keywords)
    for part in (next(iter(keywords)), "a keyword of Profiler()", valid):
        assert part in str(caught.value)


def test_the_origin_may_be_a_variable_or_a_file(monkeypatch):
    Path("xprof_tags.toml").write_text("start_step = 5")
    monkeypatch.setenv("PROFILE_STOP_STEP", "4")
    with pytest.raises(ConfigError, match=r"PROFILE_STOP_STEP.*xprof_tags\.toml"):
        Profiler()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"start = 1", "'start', from the file xprof_tags.toml, is not a setting"),
        (b"start_step = ", "isn't valid TOML"),
        (b"output_dir = '\xe9'", "isn't UTF-8"),
        (b"sync = 1\nSYNC = 0", "sets sync twice"),
    ],
)
def test_a_bad_file_is_explained(content, cause):
    Path("xprof_tags.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        Profiler()


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("XPROF_TAGS_CONFIG", "missing.toml")
    with pytest.raises(ConfigError, match=r"missing\.toml, named by XPROF_TAGS_CONFIG"):
        Profiler()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    text = 'Enabled = "Yes"\r\nSTART-STEP = "10"\r\nranks = [0, "2-3"]\r\noutput_dir = "é x"\r\n'
    Path("xprof_tags.toml").write_bytes(text.encode(encoding))
    settings, _ = resolve({})
    assert settings[:2] == (True, 10)
    assert settings.ranks == (range(1), range(2, 4))
    assert settings.output_dir == os.path.abspath("é x")


def test_a_framework_that_is_missing_is_an_error(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "paddle", None)
    with pytest.raises(ConfigError, match="paddle isn't installed"):
        Profiler(backend="paddle")


def test_the_implicit_profiler_warns_and_stays_off(monkeypatch, said):
    monkeypatch.setenv("ENABLE_PROFILE", "1")
    monkeypatch.setenv("PROFILE_STOP_STEP", "soon")
    for _ in range(2):
        with xprof_tags.range("x"):
            pass
    assert len(said("PROFILE_STOP_STEP")) == 1
    assert not trace_files()


def test_a_profiler_that_is_off_imports_and_writes_nothing(tmp_path):
    assert not job("settings/profiler_off", TMPDIR=tmp_path).stderr
    assert not os.listdir()


def test_our_variables_win_over_those_of_deep_learning_examples(monkeypatch):
    theirs = {"ENABLE_PROFILE": "0", "PROFILE_START_STEP": "1", "PROFILE_STOP_STEP": "2"}
    ours = {"ENABLED": "1", "START_STEP": "5", "STOP_STEP": "None"}
    for variable, value in theirs.items():
        monkeypatch.setenv(variable, value)
    assert resolve({})[0][:3] == (False, 1, 2)
    for variable, value in ours.items():
        monkeypatch.setenv(f"XPROF_TAGS_{variable}", value)
    assert resolve({})[0][:3] == (True, 5, None)

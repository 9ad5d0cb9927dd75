"""The files of the frameworks' own profilers, and of cProfile."""

import json
import marshal
from pathlib import Path

import pytest

from support import counts, job, profiler_on, rows
from traces import MS, annotation, profile, span
from xprof_tags import analysis
from xprof_tags.analysis import read


def unescaped(name='"x"', args="{}", name_is_last=False, trace_name="a.json"):
    """Write a step whose second and last events have this text, as it is."""
    step, forward = annotation("ProfilerStep#0", 0, 5) + annotation("fwd", 0.01, 4.01)
    fields = f'"ph": "X", "cat": "user_annotation", "pid": 9, "tid": 1, "dur": 100, "args": {args}'
    odd = [
        f'{{"ts": {ts}, {fields}, "name": {name}}}'
        if name_is_last
        else f'{{"name": {name}, "ts": {ts},\n {fields}}}'
        for ts in (4100, 4300)
    ]
    events = [json.dumps({"pid": 9, **step}), odd[0], json.dumps({"pid": 9, **forward}), odd[1]]
    Path("a").write_text(
        '{"traceEvents": [\n' + ",\n".join(events) + f'\n], "traceName": "{trace_name}"}}'
    )
    return analysis.load("a")


@pytest.mark.parametrize("name_is_last", [False, True])
@pytest.mark.parametrize(
    "name", ['{"k": "v"}(1): f', 'say "hi"', '5" disk', "C:\\Users\\me\\", 'a", "b": "c" é', '"']
)
def test_a_name_without_its_escapes_is_kept(name, name_is_last):
    report = unescaped(f'"{name}"', name_is_last=name_is_last)
    assert (counts(report), report["warnings"]) == ({"fwd": 1, name: 2}, [])
    assert (report["steps"]["count"], rows(report)["fwd"]["total_ns"]) == (1, 4 * MS)


@pytest.mark.parametrize("args", ['{"kwargs": "{"a": {"b": 1}}"}', '{"path": ["C:\\x"], "n": 1}'])
def test_an_event_with_broken_args_is_skipped_with_a_warning(args):
    report = unescaped(args=args)
    assert counts(report) == {"fwd": 1}
    assert report["warnings"] == ["a: The report leaves out 2 malformed or unknown events."]


@pytest.mark.parametrize("trace_name", ["C:\\Users\\me\\a.json", 'my "best" run.json'])
def test_the_traces_own_name_may_lack_its_escapes(trace_name):
    report = unescaped(trace_name=trace_name)
    assert (counts(report), report["warnings"]) == ({"fwd": 1, "x": 2}, [])


def test_paddles_own_phases_are_tags():
    events = []
    for n in (0, 10):
        for category, name, start, end in (
            ("ProfileStep", f"ProfileStep#{n // 10}", 0, 10),
            ("Dataloader", "_DataLoaderIterMultiProcess", 0, 8),
            ("Forward", "Linear", 8, 9),
            ("Backward", "Gradient Backward", 9, 9.5),
            ("Optimization", "Optimization Step", 9.5, 10),
        ):
            events += span(f"{name}[1.0 ms]", n + start, n + end, "9(Python)", cat=category)
        events += span("Global_AddGradNode[0.1 ms]", n + 9.1, n + 9.2, "9(C++)", cat="Operator")
    report = analysis.load(profile("a", events))
    shares = {name: tag["step_share"] for name, tag in rows(report).items()}
    assert shares == {
        "Dataloader": 0.8,
        "Linear": 0.1,
        "Gradient Backward": 0.05,
        "Optimization Step": 0.05,
    }
    assert rows(report)["Gradient Backward"]["operators"][0]["name"] == "Global_AddGradNode"
    assert [finding["id"] for finding in report["findings"]] == ["data-bound"]


@pytest.mark.paddle
def test_the_phases_of_paddles_real_profiler():
    job("analysis/paddle_phases", "a.json")
    assert counts(analysis.load("a.json")) == {
        "Dataloader": 5,
        "Sequential": 4,
        "Sequential/Linear": 4,
        "Sequential/ReLU": 4,
        "Gradient Backward": 4,
        "Optimization Step": 4,
    }


@pytest.mark.parametrize("base_time", [0, 1_740_000_000 * 10**9])
def test_the_host_and_the_clock_of_a_pytorch_trace(base_time):
    metadata = {"host_name": "node1", "baseTimeNanoseconds": base_time}
    Path("a").write_text(json.dumps({**metadata, "traceEvents": annotation("x", 1, 2)}))
    (process,) = read.read(["a"]).processes
    assert (process.host, process.has_wall_clock) == ("node1", base_time > 0)
    assert process.span == (base_time + MS, base_time + 2 * MS)


@pytest.mark.parametrize(
    "root", ["/env/lib/site-packages/", "/src/xprof_tags/", "C:\\Users\\me\\lib\\", ""]
)
def test_cprofile_leaves_out_the_library_wherever_it_was(root):
    def installed(path):
        return root + (path.replace("/", "\\") if "\\" in root else path), 1, "library"

    recorder, wrapper = installed("xprof_tags/recorders/trace.py"), installed("xprof_tags/x.py")
    dumps, users = ("/lib/json.py", 1, "dumps"), ("/me/xprof_tags/train.py", 1, "train")
    callers = {
        recorder: [wrapper],
        wrapper: [users],
        installed("xprof_tags_torch/device.py"): [recorder],
        dumps: [recorder],
        ("~", 0, "encode"): [dumps],
        users: [],
        (f"{root}xprof_tags_demo/model.py", 1, "forward"): [wrapper],
        (f"{root}my_xprof_tags/_profiler.py", 1, "mine"): [users],
        ("~", 0, "len"): [recorder, users],
    }
    entries = {
        key: (1, 1, 0.1, 0.1, dict.fromkeys(its, (1, 1, 0, 0))) for key, its in callers.items()
    }
    Path("a.prof").write_bytes(marshal.dumps(entries))
    names = {function["name"].split()[0] for function in analysis.load("a.prof")["functions"]}
    assert names == {"train", "forward", "mine", "len"}


def test_a_real_cprofile_has_only_the_users_functions():
    prof = profiler_on(record="trace,cprofile")

    @prof.annotate
    def train():
        return sorted(range(9))

    for _ in prof.steps(range(3)):
        train()
    prof.close()
    (path,) = Path("xprof_out").glob("*.prof")
    names = [name for _, name in read.read([str(path)]).functions]
    assert any(name.startswith("train (") for name in names)
    unwanted = ("(ranges.py", "(router.py", "(trace.py", "(wrappers.py", "posix.write", "_lsprof")
    assert [name for name in names if any(part in name for part in unwanted)] == []

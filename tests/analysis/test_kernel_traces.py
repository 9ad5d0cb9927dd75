"""Device time and the GPU's breakdown, from kernels whose times are known."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import rows
from traces import MS, annotation, kineto, profile, span, table_lines, work
from xprof_tags import analysis
from xprof_tags.analysis.model import kernel_names


def device_ms(report):
    return {path: tag["device_ns"] / MS for path, tag in rows(report).items()}


def breakdown_ms(report):
    return [ns / MS for ns in report["gpu"]["breakdown"].values()]


def findings(report):
    return {finding["id"]: finding["evidence"] for finding in report["findings"]}


def gpu_bound(path, forward_ms=20):
    """Each step's `data` waits for the kernels of the step before it."""
    events, step_ms = [], forward_ms + 40
    for n in range(8):
        end = (n + 1) * step_ms
        events += annotation(f"ProfilerStep#{n}", end - step_ms, end)
        events += annotation("data", end - step_ms, end - 2)
        events += annotation("forward", end - 2, end - 1) + annotation("backward", end - 1, end)
        events += work("gemm", end - 2, end - 2, end - 2 + forward_ms)
        events += work("gemm", end - 0.5, end - 2 + forward_ms, end - 2 + step_ms, tid=2)
    return profile(path, events)


def test_a_tag_gets_the_work_that_it_launched_and_not_its_wait():
    report = analysis.load(gpu_bound("a"), steps="1:")
    assert device_ms(report) == {"data": 0, "forward": 7 * 20, "backward": 7 * 40}
    assert rows(report)["data"]["step_share"] > 0.9
    assert (report["findings"], report["gpu"]["busy_share"]) == ([], 1)
    assert report["ranks"][0]["plot"]["step_ns"] == [60 * MS] * 7


def test_diff_compares_device_times(cli):
    out = cli("diff", gpu_bound("a"), gpu_bound("b", forward_ms=40), "--format", "json")[1]
    verdicts = {tag["name"]: tag["verdict"] for tag in json.loads(out)["tags"]}
    assert verdicts == {"data": "same", "forward": "slower", "backward": "same"}


pieces = st.tuples(
    st.sampled_from(["gemm", "nccl", "copy"]), *[st.integers(0, top) for top in (29, 9, 9, 1)]
)


@pytest.mark.slow
@settings(suppress_health_check=list(HealthCheck), deadline=None)
@given(st.lists(pieces, max_size=8))
def test_each_instant_goes_to_one_tag_as_by_brute_force(pieces):
    pieces = [("gemm", 0, 0, 1, 0), ("gemm", 0, 0, 1, 1), *pieces]
    tags = {"a": range(10), "b": range(10, 25), None: range(25, 30)}
    events = annotation("ProfilerStep#0", 0, 30) + annotation("a", 0, 10) + annotation("b", 10, 25)
    for name, launch, delay, length, device in pieces:
        category, start = "gpu_memcpy" if name == "copy" else "kernel", launch + delay
        events += work(name, launch, start, start + length, 1 + launch % 2, category, device)
    parts = dict.fromkeys(["gemm", "nccl", "copy", "idle"], 0)
    by_tag = dict.fromkeys(tags, 0)
    for gpu, now in ((gpu, now) for gpu in (0, 1) for now in range(50)):
        running = [
            (list(parts).index(name), launch + delay, position, name, launch)
            for position, (name, launch, delay, length, device) in enumerate(pieces)
            if device == gpu and launch + delay <= now < launch + delay + length
        ]
        *_, part, host_time = min(running, default=("idle", now))
        if host_time < 30:
            parts[part] += 1
            by_tag[next(tag for tag in tags if host_time in tags[tag])] += 0.5
    report = analysis.load(profile("a", events))
    assert breakdown_ms(report) == [sum(parts.values()), *parts.values()]
    assert {**device_ms(report), None: report["ranks"][0]["device"]["untagged_ns"] / MS} == by_tag


def test_work_after_the_hosts_last_range_is_not_idleness():
    report = analysis.load(profile("a", annotation("decode", 0, 2), work("gemm", 0.1, 80, 90)))
    assert (report["findings"], breakdown_ms(report)) == ([], [12, 10, 0, 0, 2])


def test_work_from_before_the_capture_belongs_to_no_step():
    events = annotation("ProfilerStep#0", 0, 10), annotation("forward", 0, 10)
    report = analysis.load(profile("a", *events, work("k", None, 0, 9), work("k", 1, 9, 19)))
    assert (breakdown_ms(report), device_ms(report)) == ([10, 10, 0, 0, 0], {"forward": 10})


def test_kernels_without_launches_give_no_device_times():
    report = analysis.load(profile("a", annotation("data", 0, 10), work("k", None, 0, 9)))
    assert (report["tags"][0]["device_ns"], report["findings"]) == (None, [])
    assert "have no launch" in report["warnings"][0]


@pytest.mark.parametrize("launch", [1.7e12, None])
def test_a_kernel_stamped_0_is_left_out(launch):
    good = work("k", 1.7e12, 1.7e12 + 1, 1.7e12 + 10)
    report = analysis.load(profile("a", good, work("k", launch, 0, 0)))
    assert (report["gpu"]["busy_share"], report["findings"]) == (1, [])
    assert "1 device event with an impossible start time" in report["warnings"][0]


@pytest.mark.parametrize(
    ("name", "is_communication"),
    [
        ("ncclDevKernel_AllReduce", True),
        ("deep_ep::internode::dispatch<4>", True),
        ("deep_ep::internode_ll::combine<3>", True),
        ("vllm::cross_device_reduce_1stage<half,4>", True),
        ("mscclKernel_Sum", True),
        ("twoShotAllReduceKernel", True),
        ("all_to_all_vdev", True),
        ("flash_fwd_splitkv_combine_kernel", False),
        ("at::native::reduce_kernel<512>", False),
        ("small_gather_kernel", False),
    ],
)
def test_collectives_are_known_by_name(name, is_communication):
    gpu = analysis.load(profile("a", annotation("x", 0, 5), work(name, 0, 0, 4)))["gpu"]
    expected = 4 * MS * is_communication
    assert gpu["communication_ns"] == gpu["breakdown"]["exposed_communication_ns"] == expected


def test_an_xpu_launch_is_joined():
    kernel = work("gemm", 0.01, 0.1, 4.1, launch_cat="xpu_runtime")
    assert analysis.load(profile("a", annotation("x", 0, 5), kernel))["tags"][0]["gpu_ns"] == 4 * MS


def test_paddles_kernels_lose_the_durations_in_their_names():
    events = span("fwd[4.900 ms]", 0, 4.9, "9(Python)", cat="PythonUserDefined")
    for n, ms in enumerate([1, 1.1, 1.2]):
        args = {"correlation id": n}
        events += span("launch[1.000 us]", n, n + 0.001, "9(C++)", cat="CudaRuntime", args=args)
        events += span(f"gemm[{ms:.3f} ms]", 1.5 * n, 1.5 * n + ms, 7, cat="Kernel", args=args)
    (tag,) = analysis.load(profile("a", events))["tags"]
    assert tag["kernels"] == [{"name": "gemm", "calls": 3, "total_ns": 3_300_000}]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("lane", "fields"), [("/gpu:0/stream:1", {"cat": "Op"}), ("GPU 0", {})])
def test_a_devices_lanes_are_not_read_as_tags(lane, fields, order):
    named = {"ph": "M", "name": "process_name", "args": {"name": lane}}
    event = {"ph": "X", "name": "MatMul", "tid": 0, "ts": 0, "dur": 3000, **fields}
    report = analysis.load(profile("a", [named, event][::order]))
    assert report["tags"] == []
    assert "1 device event of a kind that it does not read" in report["warnings"][0]


def test_unread_work_is_not_called_idleness():
    unread = span("op", 1, 9, cat="new_work", args={"device": 0, "stream": 1})
    report = analysis.load(profile("a", annotation("x", 0, 10), work("k", 0, 0, 1), unread))
    assert report["findings"] == []
    assert "(new_work)" in report["warnings"][0]


def test_nsyss_graphs_copies_and_unread_tables():
    pid, columns = 1 << 24, "start, end, correlationId, globalPid"
    tables = {
        "NVTX_EVENTS": ("start, end, eventType, text, globalTid", (0, 10, 59, "'replay'", pid)),
        "CUPTI_ACTIVITY_KIND_RUNTIME": ("start, correlationId, globalTid", (1, 5, pid)),
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": (columns, (4, 40, 5, pid)),
        "CUPTI_ACTIVITY_KIND_MEMCPY": (columns, (2, 6, 5, pid)),
        "VULKAN_WORKLOAD": ("start, end", (0, 1)),
    }
    with closing(sqlite3.connect("a")) as db, db:
        for table, (names, values) in tables.items():
            db.execute(f"CREATE TABLE {table} ({names})")
            db.execute(f"INSERT INTO {table} VALUES ({', '.join(map(str, values))})")
    report = analysis.load("a")
    (tag,) = report["tags"]
    assert (tag["device_ns"], tag["gpu_ns"], tag["kernels"][0]["name"]) == (40, 36, "CUDA graph")
    assert list(report["gpu"]["breakdown"].values()) == [40, 36, 0, 2, 2]
    assert "(VULKAN_WORKLOAD)" in report["warnings"][0]


def test_gpu_idle_names_the_tags_and_what_could_be_won():
    events = annotation("ProfilerStep#0", 0, 100) + annotation("log", 0, 50)
    events += annotation("forward", 50, 80) + work("gemm", 50, 50, 80)
    assert findings(analysis.load(profile("a", events))) == {
        "gpu-idle": 'The GPU is idle for 70.0% of the step, with 50.0% in "log" and 20.0% '
        "outside all tags. Fixing this would save at most 70ms a step (70%)."
    }


@pytest.mark.parametrize(("compute_end", "is_found"), [(60, True), (95, False)])
def test_only_communication_that_no_compute_hides_is_a_finding(compute_end, is_found):
    events = annotation("ProfilerStep#0", 0, 100) + annotation("backward", 0, 100)
    events += work("gemm", 0, 0, compute_end) + work("ncclAllReduce", 1, 20, 100, tid=2)
    evidence = findings(analysis.load(profile("a", events))).get("exposed-communication", "")
    assert (
        ('40.0% in "backward". Fixing this would save at most 40ms a step' in evidence)
        == bool(evidence)
        == is_found
    )


def test_a_data_tags_own_kernels_are_no_wait_for_data():
    events = annotation("ProfilerStep#0", 0, 10), annotation("data", 0, 10), work("crop", 0, 0, 9)
    assert analysis.load(profile("a", *events))["findings"] == []


def test_short_kernel_names_stay_distinct(cli):
    template = (
        "at::native::vectorized_elementwise_kernel<4, at::native::{}, std::array<char*, 3>>()"
    )
    functors = ["MulFunctor<float>", "MulFunctor<c10::Half>", "CUDAFunctor_add<float>"]
    names = [template.format(functor) for functor in functors]
    assert list(kernel_names.shorten(names, 44).values()) == [
        "elementwise<MulFunctor> [float]",
        "elementwise<MulFunctor> [Half]",
        "elementwise<CUDAFunctor_add>",
    ]
    assert "forward: elementwise<MulFunctor> 9ms" in cli("report", kineto("a", 1, 9, names[0]))[1]


@given(st.lists(st.text("ab_<>(:, ", max_size=60)), st.integers(16, 44))
def test_any_kernel_names_stay_distinct_and_fit(names, width):
    short_names = kernel_names.shorten(names, width)
    assert len(set(short_names.values())) == len(set(names))
    assert max(map(len, short_names.values()), default=0) <= width


def test_backward_ranges_are_shown_under_each_tag_that_waited_for_them(cli):
    events = annotation("ProfilerStep#0", 0, 30) + annotation("prefetch", 1, 2, tid=3)
    for name, start, end in (("critic", 0, 10), ("actor", 10, 30)):
        events += annotation(name, start, end) + annotation("net.backward", start + 1, end, tid=2)
        events += work("gemm", start + 1, start + 1, end, tid=2)
    path = profile("a", events)
    assert device_ms(analysis.load(path)) == {
        "critic": 10,
        "actor": 20,
        "net.backward": 28,
        "prefetch": 0,
    }
    lines = table_lines(cli("report", path)[1])[:4]
    assert [(line[:14].rstrip(), line.split()[2]) for line in lines] == [
        ("actor", "20ms"),
        ("  net.backward", "19ms"),
        ("critic", "10ms"),
        ("  net.backward", "9ms"),
    ]
    page = cli("report", path, "--format", "html")[1]
    assert page.count("gemm</td><td>1 call</td><td>19ms") == 2

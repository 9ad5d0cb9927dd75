"""Traces from real GPUs, against answers that were found by brute force."""

import json

import pytest

from support import rows
from traces import table_lines
from xprof_tags import analysis

FILES = [
    "mnist_train.sqlite",
    "fsdp_nccl_2proc.sqlite",
    "power_iteration_textid.sqlite",
    "graph_nodes_no_nvtx.sqlite",
    "graph_trace_no_nvtx.sqlite",
    "kineto_ddp_train.json.gz",
    "kineto_multirank_rank0.json.gz",
    "kineto_multirank_rank1.json.gz",
    "kineto_rocm_tiny.json.gz",
]


@pytest.mark.parametrize("name", FILES)
def test_the_right_answers_in_every_format(real_traces, name, cli):
    expected = json.loads((real_traces / "expected.json").read_text())[name]
    report = analysis.load(real_traces / name)
    assert report["warnings"] == [] or not report["tags"]
    assert report["gpu"]["kernels"] == expected["gpu"]["kernels"]
    assert report["gpu"]["kernel_ns"] == pytest.approx(expected["gpu"]["kernel_ns"], rel=1e-4)
    for tag, figures in expected["tags"].items():
        found = [row for row in report["tags"] if row["name"] == tag]
        sums = {key: sum(row[key] for row in found) for key in figures}
        assert sums["count"] == figures["count"]
        assert sums == pytest.approx(figures, rel=1e-4)
    for form in ("csv", "html", "perfetto", "table"):
        code, out, _ = cli("report", real_traces / name, "--format", form)
        assert (code, bool(out)) == (0, True)
    assert len(out.splitlines()) <= 52
    assert max(map(len, out.splitlines())) <= 80


def test_mnist_is_data_bound_and_its_batches_are_its_steps(real_traces):
    report = analysis.load(real_traces / "mnist_train.sqlite")
    # The GPU is idle because of the loader, which is one finding.
    assert [finding["id"] for finding in report["findings"]] == ["data-bound", "outside-steps"]
    assert (report["steps"]["count"], '"Test"' in report["findings"][1]["evidence"]) == (59, True)
    report = analysis.load(real_traces / "mnist_train.sqlite", step_tag="Batch")
    as_in_the_table = analysis.load(real_traces / "mnist_train.sqlite", step_tag="Batch N")
    assert report["steps"]["count"] == as_in_the_table["steps"]["count"] == 59
    assert "of the time lies between" in report["warnings"][0]
    backward = rows(report)["Epoch 2/Train/Batch/Backward pass"]
    assert backward["gpu_ns"] + backward["gpu_other_thread_ns"] == 25641470 + 230270170
    assert backward["kernels"]


def test_mnists_batches_fold_into_one_row(real_traces, cli):
    lines = [
        line[:20].rstrip()
        for line in cli("report", real_traces / "mnist_train.sqlite")[1].splitlines()
    ]
    assert [line[:7] for line in lines if "Batch" in line] == ["Batch N"]
    assert {"  Backward pass", "  Forward pass"} <= {line[:16].rstrip() for line in lines}


def test_ranks_communication_and_a_busy_gpu(real_traces, cli):
    paths = sorted(real_traces.glob("kineto_multirank_*"))
    report = analysis.load(paths)
    assert [(rank["rank"], rank["steps"]["count"]) for rank in report["ranks"]] == [(0, 2), (1, 2)]
    assert report["gpu"]["communication_ns"] > report["gpu"]["compute_ns"] > 0
    assert "GPU busy" in cli("report", *paths)[1]
    report = analysis.load(real_traces / "fsdp_nccl_2proc.sqlite")
    assert report["findings"] == []
    assert report["gpu"]["tensor_core_share_estimate"] > 0.5


@pytest.mark.parametrize("name", FILES)
def test_the_breakdown_and_the_tags_add_up(real_traces, name):
    report = analysis.load(real_traces / name)
    span_ns, *parts = report["gpu"]["breakdown"].values()
    assert (sum(parts), min(parts) >= 0) == (span_ns, True)
    rank = report["ranks"][0]
    if rank["plot"] and len(rank["plot"]["phases"]) < 10:  # A plot has ten at most.
        phases_ns = sum(sum(phase["ns"]) for phase in rank["plot"]["phases"])
        assert phases_ns + rank["device"]["untagged_ns"] == pytest.approx(span_ns, rel=1e-3)
        assert span_ns == pytest.approx(rank["steps"]["total_ns"], rel=0.01)


@pytest.mark.parametrize(
    ("rank", "compute_us", "other_us"), [(0, 210_320, 337_336), (1, 271_973, 308_077)]
)
def test_the_breakdown_is_that_of_holistic_trace_analysis(real_traces, rank, compute_us, other_us):
    """The figures are its compute and non-compute times, from version 0.5."""
    report = analysis.load(real_traces / f"kineto_multirank_rank{rank}.json.gz")
    parts = report["gpu"]["breakdown"]
    assert parts["compute_ns"] == compute_us * 1000
    assert parts["exposed_communication_ns"] + parts["copy_ns"] == other_us * 1000
    assert [finding["id"] for finding in report["findings"]] == [
        "gpu-idle",
        "exposed-communication",
    ]


def test_flash_attention_leads_and_not_the_copy_that_waits_for_it(real_traces, cli):
    path = real_traces / "fsdp_nccl_2proc.sqlite"
    report = analysis.load(path)
    assert len({rank["pid"] for rank in report["ranks"]}) == 2
    tags = rows(report)
    assert tags["aten::to"]["span_share"] > 0.5 > 0.1 > tags["aten::to"]["device_share"]
    assert tags["FlashAttnFunc"]["device_share"] == pytest.approx(0.44, abs=0.01)
    out = cli("report", path)[1]
    assert table_lines(out)[0].startswith("FlashAttnFunc ")
    assert out.startswith("Process 145: ")


def test_autograds_ranges_sit_under_the_backward_tag(real_traces, cli):
    path = real_traces / "kineto_ddp_train.json.gz"
    assert "nccl:all_reduce" in rows(analysis.load(path))
    first, second = table_lines(cli("report", path)[1])[:2]
    assert (first[:14], second[:17]) == ("## backward ##", "  nccl:all_reduce")


def test_the_ranks_are_compared_within_80_columns(real_traces, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("report", *real_traces.glob("kineto_multirank_*"))[1].splitlines()
    assert [line.split()[0] for line in lines if line.endswith(("GPU busy", "46.5%"))] == [
        "rank",
        "1",
    ]

"""`xprof-tags run` around and inside real launchers, with two ranks of which rank 1 is slow."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import REQUIRED, counts, run
from xprof_tags import analysis

WINDOW = ["--steps", "2:12"]


@pytest.fixture(autouse=True)
def _use_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def torchrun(*flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *address, *flags]


def check_both_ranks(cli, tool, folder, runs):
    assert len(list(Path(folder).iterdir())) == runs
    assert len(list(Path(folder).glob("*/capture.sqlite"))) == (runs if tool == "nsys" else 0)
    report = analysis.load(folder)
    for rank in (0, 1):
        assert counts(report, rank=rank) == {"data": 10, "forward": 10, "backward": 10}
    assert 'straggler: On rank 1, "forward"' in cli("report", folder)[1]


@pytest.mark.torch
def test_around_torchrun(cli, launch, tool):
    job = {"arguments": ["torch"], "launcher": torchrun("--nproc-per-node=2")}
    assert "straggler" in launch(tool, "all_reduce", *WINDOW, "--until-exit", **job).stdout
    check_both_ranks(cli, tool, "xprof_out", runs=1)


@pytest.mark.torch
def test_around_torchrun_on_each_of_two_nodes(cli, launch, tool):
    launcher = torchrun("--nnodes=2", "--nproc-per-node=1")

    def node(rank):
        job = {"arguments": ["torch"], "launcher": [*launcher, f"--node-rank={rank}"]}
        return launch(tool, "all_reduce", *WINDOW, "-o", "shared", **job)

    with ThreadPoolExecutor(2) as pool:
        for rank, done in enumerate(pool.map(node, (0, 1))):
            assert f"Rank {rank} " in done.stdout
    check_both_ranks(cli, tool, "shared", runs=2)


@pytest.mark.paddle
def test_around_paddles_launcher(cli, launch, tool, monkeypatch):
    monkeypatch.setenv("PADDLE_DISTRI_BACKEND", "gloo")
    launcher = ["-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1"]
    job = {"arguments": ["paddle"], "launcher": launcher}
    assert "straggler" in launch(tool, "all_reduce", *WINDOW, "--until-exit", **job).stdout
    check_both_ranks(cli, tool, "xprof_out", runs=1)


@pytest.fixture
def libmpi():
    """The library of the MPICH whose mpirun is on PATH."""
    mpirun = shutil.which("mpirun")
    if mpirun and "HYDRA" in run(mpirun, "--version", code=None).stdout:
        folder = Path(mpirun).resolve().parents[1]
        for library in (*folder.glob("lib/libmpich.so*"), *folder.glob("lib/*/libmpich.so*")):
            return library
    missing = pytest.fail if "mpi" in REQUIRED else pytest.skip
    return missing("MPICH isn't installed")


@pytest.mark.mpi
def test_inside_mpirun(cli, command, tool, libmpi):
    words = command(tool, "all_reduce", *WINDOW, "-o", "shared", arguments=[libmpi])
    run("mpirun", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", 2, *words)
    check_both_ranks(cli, tool, "shared", runs=2)

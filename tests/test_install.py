"""Installs into empty environments, as a new user would. It needs a package index."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support import JOBS, TESTS, run

pytestmark = pytest.mark.install


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """A wheel built from the sdist, and a repository, both of the working tree as it is."""
    folder, root = tmp_path_factory.mktemp("sources"), TESTS.parent
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=root).stdout.split("\0"):
        if (root / name).is_file():
            (folder / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / "repo" / name)
    commit = ["-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "copy"]
    for arguments in (["init", "-q"], ["add", "."], commit):
        run("git", *arguments, cwd=folder / "repo")
    run(sys.executable, "-m", "build", "-o", folder / "dist", folder / "repo")
    return {"wheel": next(folder.glob("dist/*.whl")), "git": f"git+{(folder / 'repo').as_uri()}"}


def environment(version, *packages):
    """Gives a function that runs its Python."""
    pythons = dict(each.split("=") for each in os.environ["XPROF_TAGS_TEST_PYTHONS"].split(","))
    run(pythons[version], "-m", "venv", "--without-pip", "env")
    python = Path("env/bin/python").absolute()

    def call(*arguments, **options):
        if arguments[0] == "pip":
            arguments = ("-m", "pip", "-q", "--python", python, *arguments[1:])
            return run(sys.executable, *arguments)
        return run(python, "-I", *arguments, **options)

    for package in packages:
        call("pip", "install", "--no-compile", package)
    return call


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_with_the_nvtx_package_and_without(sources, source, version):
    call = environment(version, sources[source])
    assert "optimizer" in run("env/bin/xprof-tags", "demo").stdout
    call("pip", "uninstall", "-y", "nvtx")
    assert "optimizer" in call("-m", "xprof_tags", "demo").stdout
    assert "<svg" in call("-m", "xprof_tags", "report", "xprof_out", "--format", "html").stdout
    (packages,) = Path("env").glob("lib/*/site-packages")
    assert not (packages / "backends").exists()
    assert len(list(packages.glob("xprof_tags*/py.typed"))) == 4
    auto = call("-m", "xprof_tags", "run", "--auto", "--", "env/bin/python", "-c", "pass")
    assert "the job imported none of torch" in auto.stderr  # So the start-up script ran.


def test_mxnets_numpy_is_not_upgraded(sources):
    call = environment("3.10", "numpy==1.23.5", "mxnet==1.9.1", sources["wheel"])
    assert call(JOBS / "install/numpy_version.py").stdout == "1.23.5\n"
    assert "with mxnet" in call("-m", "xprof_tags", "demo").stdout

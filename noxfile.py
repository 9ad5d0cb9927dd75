"""The environments that the tests need. They are kept outside the checkout, and reused.

nox -s lint                      ruff, mypy and import-linter
nox -s docs                      builds the manual, in the cache's folder `site`
nox -s torch                     the tests that need one framework; `nox -l` lists them all
"""

import os
import shutil
import subprocess
from pathlib import Path

import nox

CACHE = Path(os.environ.get("XPROF_TAGS_CACHE", "~/.cache/xprof-tags")).expanduser()
nox.options.envdir = str(CACHE / "envs")
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

OLD_NUMPY = "numpy<1.24"
TRAINERS = [
    "monai==1.6.2",
    "pytorch-ignite==0.5.5",
    "lightning==2.6.6",
    "transformers==5.27.1",
    "accelerate",
    "deepspeed==0.20.4",
    "megatron-core==0.16.1",
    "nvidia-dali-cuda120==2.4.0",
]
#: Each build's backend and packages. The CUDA builds need no GPU: nsys records their hooks, and
#: torch and MXNet run the `gpu` tests on the simulated one.
BUILDS = {
    "torch": ("torch", ["torch==2.13.0", *TRAINERS]),
    "paddle": ("paddle", ["paddlepaddle==3.3.1", "setuptools"]),
    "mxnet1": ("mxnet", ["mxnet==1.9.1", OLD_NUMPY]),
    "mxnet2": ("mxnet", ["mxnet==2.0.0b1", OLD_NUMPY]),
    "torch-cuda": ("torch", ["torch==2.14.1", "monai==1.6.2", "pytorch-ignite==0.5.5"]),
    "paddle-cuda": ("paddle", ["paddlepaddle-gpu==2.6.2", "setuptools", "nvidia-nvtx-cu11"]),
    "mxnet-cuda": ("mxnet", ["mxnet-cu112==2.0.0b1", OLD_NUMPY]),
}
MXNET_LIBRARIES = "nvtx cuda-runtime cublas cufft cusolver cusparse curand cuda-nvrtc nccl"


def install(session, *packages):
    session.run_install("uv", "pip", "install", "-q", *packages, external=True)


def conda(name, *packages):
    """A folder with these conda-forge packages."""
    folder = CACHE / name
    if not (folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        command = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge"]
        subprocess.run([*command, *packages], check=True)
        (folder / "ready").touch()
    return folder


def conda_nsys(name, version):
    """The nsys that comes inside this release of Nsight Compute."""
    folder = conda(name, "--no-deps", f"nsight-compute={version}")
    return next(folder.glob("*/host/target-linux-x64/nsys"))


def nsys_environment():
    """Puts nsys 2026.1 on PATH, and names 2024.3 and Debian's 2022.4 for the tests of old ones."""
    new = conda_nsys("nsys", "2026.1.0.9")
    old = CACHE / "nsys-2022"
    subprocess.run(["bash", ".ci/unpack-old-nsys", old], check=True)
    return {
        "PATH": os.pathsep.join([os.environ["PATH"], str(new.parent)]),
        "XPROF_TAGS_TEST_NSYS_2024": str(conda_nsys("nsys-2024", "2024.3.2.3")),
        "XPROF_TAGS_TEST_OLD_NSYS": str(old),
    }


def library_path(session, build):
    """What a CUDA build needs in order to load on a machine with no driver."""
    prefix = Path(session.virtualenv.location)
    folders = list(prefix.glob("lib/*/site-packages/nvidia/*/lib"))
    if build == "paddle-cuda":  # With the stub of libcuda, Paddle would raise on its first layer.
        links = {"libnvToolsExt.so": next(prefix.glob("lib/**/libnvToolsExt.so.1"))}
    elif shutil.which("nvidia-smi"):
        links = {}
    else:
        stubs = conda("cuda-stubs", "--no-deps", "cuda-driver-dev_linux-64", "cuda-nvml-dev")
        names = ("libcuda.so", "libnvidia-ml.so")
        links = {f"{name}.1": next(stubs.glob(f"targets/**/{name}")) for name in names}
    (prefix / "links").mkdir(exist_ok=True)
    for name, target in links.items():
        (prefix / "links" / name).unlink(missing_ok=True)
        (prefix / "links" / name).symlink_to(target)
    return os.pathsep.join(map(str, [prefix / "links", *folders]))


@nox.session
def lint(session):
    install(session, "-e", ".", "ruff", "mypy", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def docs(session):
    """Builds the manual. A warning, such as a broken link, is an error."""
    install(session, "-r", "docs/requirements.txt", "-e", ".")
    session.run("mkdocs", "build", "--strict", "--site-dir", str(CACHE / "site"))


@nox.session
def slow(session):
    """The tests that need no framework or tool, but are too slow for the README's command."""
    install(session, "-e", ".[test]")
    marks = "slow and not (nsys or mpi or browser or torch or paddle or mxnet or gpu)"
    session.run(
        "pytest", "-q", "-m", marks, *session.posargs, env={"XPROF_TAGS_TEST_REQUIRE": "nvtx"}
    )


@nox.session
def tools(session):
    """The tests that need nsys, MPI, a browser or Jupyter, but no framework."""
    install(session, "-e", ".[test]", "selenium", "ipykernel", "nbclient")
    env = {**nsys_environment(), "XPROF_TAGS_TEST_REQUIRE": "nvtx,nsys,mpi,browser"}
    env["PATH"] += os.pathsep + str(conda("mpich", "mpich=5.0.2") / "bin")
    marks = "(nsys or mpi or browser) and not (torch or paddle or mxnet or gpu)"
    session.run("pytest", "-q", "-m", marks, *session.posargs, env=env)


@nox.session(name="install")
def install_as_a_user(session):
    """Wheels and git installs, in empty environments of the oldest and the newest Python."""
    install(session, "-e", ".[test]", "build")
    pythons = [
        f"{version}={conda(f'python-{version}', f'python={version}') / 'bin/python'}"
        for version in ("3.10", "3.13")
    ]
    env = {"XPROF_TAGS_TEST_REQUIRE": "install", "XPROF_TAGS_TEST_PYTHONS": ",".join(pythons)}
    session.run("pytest", "-q", "-m", "install", *session.posargs, env=env)
    for python in pythons:  # Bytecode and the interpreter's memory differ in each.
        where = ["--no-project", "--python", python.partition("=")[2], "--with-editable", ".[test]"]
        tests = ["tests/_annotate/automatic/test_control_flow.py", "tests/recorders/test_lines.py"]
        tests += ["-k", "control_flow or deepest or string or gil"]
        session.run("uv", "run", "-q", "--isolated", *where, "pytest", "-q", *tests, external=True)


@nox.session(name="torch-oldest")
def oldest_torch(session):
    """The tests that depend on torch's internals, on the oldest release that is supported."""
    install(session, "-e", ".[test]", "torch==2.4.0")
    folders = [f"tests/{name}" for name in ("_annotate", "_base", "backends", "recorders")]
    folders += ["--ignore", "tests/_annotate/automatic/test_trainers.py"]  # They need a later one.
    folders += ["-k", "not dali and not megatron"]  # Those libraries aren't installed here.
    options = ["-q", "-m", "(contract or torch) and not (nsys or gpu)", *folders, *session.posargs]
    session.run("pytest", *options, env={"XPROF_TAGS_TEST_REQUIRE": "torch,hooks"})


def framework_session(build):
    backend, packages = BUILDS[build]

    @nox.session(name=build)
    def run(session):
        """The tests that need this build of a framework, with and without nsys."""
        if backend == "torch":  # pip can use a wheel that the machine holds already
            session.install("-q", "--no-compile", packages[0])
        install(session, "-e", ".[test]", *packages[backend == "torch" :])
        env = nsys_environment()
        if build == "mxnet-cuda":
            libraries = [f"nvidia-{name}-cu11" for name in MXNET_LIBRARIES.split()]
            install(session, "--no-deps", *libraries, "nvidia-cudnn-cu11<9")
        if build in ("paddle-cuda", "mxnet-cuda"):
            env["LD_LIBRARY_PATH"] = library_path(session, build)
        cuda = build.endswith("-cuda")
        env["XPROF_TAGS_TEST_REQUIRE"] = f"{backend},nsys" + ",hooks" * cuda
        # `tools` runs the `per_hook` tests on the nvtx package, which a CPU build falls back to.
        marks = "contract or gpu" if cuda else f"(contract or {backend}) and not per_hook"
        # The CUDA build of the same release runs the rest of the contract.
        folders = ["tests/backends", "tests/integrations", "tests/_annotate", "tests/analysis"]
        chosen = session.posargs or folders * (build == "mxnet2")
        session.run("pytest", "-q", "-m", marks, *chosen, env=env)


for _build in BUILDS:
    framework_session(_build)

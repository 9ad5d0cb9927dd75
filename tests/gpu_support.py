"""Runs programs on a real GPU where there is one, and on the simulated one otherwise."""

import importlib
import os
import shutil
import sys

import pytest

import support
from support import JOBS, NEEDS_CUDA_BUILD, NEEDS_GPU, OTHER_BACKEND, REQUIRED, TESTS

NEEDS_COMPILER = "needs a GPU, or a C compiler on Linux for the simulated one"
NEEDS_SIMULATOR = "needs the simulated GPU, which isn't used where there is a real one"
CANNOT_BE_SIMULATED = "needs a GPU, since this build of the framework can't use the simulated one"

#: The version of CUDA whose interface the simulator has for each framework. Paddle links the CUDA
#: runtime statically, so a preloaded library can't replace it.
SIMULATED_CUDA = {"torch": 13, "mxnet": 11}


class Gpu:
    """What the `gpu` fixture gives. Its programs can `import device` (`jobs/gpu/device.py`)."""

    def __init__(self, backend, simulator=None):
        self.backend = backend
        self.is_simulated = simulator is not None
        #: The variables that a program needs, for a test that starts one in another way.
        self.env = {"XPROF_TAGS_TEST_FRAMEWORK": backend, "PYTHONPATH": str(JOBS / "gpu")}
        if self.is_simulated:
            self.env["LD_PRELOAD"] = _joined(simulator, os.environ.get("LD_PRELOAD"))

    def run(self, *command, **options):
        """`support.run`, with the GPU in reach of the command and its children."""
        path = _joined(self.env["PYTHONPATH"], options.pop("PYTHONPATH", None))
        return support.run(*command, **{**self.env, "PYTHONPATH": path, **options})

    def job(self, name, *arguments, **options):
        """Runs the program `jobs/NAME.py` in a new Python."""
        return self.run(sys.executable, JOBS / f"{name}.py", *arguments, **options)

    def require(self, *backends):
        if self.backend not in backends:
            pytest.skip(OTHER_BACKEND)

    def require_simulated(self):
        if not self.is_simulated:
            pytest.skip(NEEDS_SIMULATOR)

    def require_real(self):
        if self.is_simulated:
            pytest.skip(NEEDS_GPU)


def find_gpu(backend, folder):
    """Returns a `Gpu`, after compiling the simulator into `folder` if need be, or skips."""
    if _sees_a_real_gpu(backend):
        return Gpu(backend)

    is_required = "hooks" in REQUIRED and backend in SIMULATED_CUDA
    give_up = pytest.fail if is_required else pytest.skip
    framework = importlib.import_module(backend)
    if not _is_cuda_build(framework):
        give_up(NEEDS_CUDA_BUILD)
    if not _can_be_simulated(framework):
        give_up(CANNOT_BE_SIMULATED)
    compiler = shutil.which("gcc") or shutil.which("cc")
    if not compiler or sys.platform != "linux":
        give_up(NEEDS_COMPILER)
    return Gpu(backend, _compile_simulator(compiler, backend, folder))


def _sees_a_real_gpu(backend):
    if not shutil.which("nvidia-smi"):
        return False
    return support.job("gpu/sees_a_gpu", backend, code=None).returncode == 0


def _is_cuda_build(framework):
    if framework.__name__ == "torch":
        return framework.version.cuda is not None
    if framework.__name__ == "paddle":
        return framework.is_compiled_with_cuda()
    return framework.runtime.Features().is_enabled("CUDA")


def _can_be_simulated(framework):
    if framework.__name__ == "torch":
        return framework.version.cuda.startswith(f"{SIMULATED_CUDA['torch']}.")
    return framework.__name__ == "mxnet" and framework.__version__.startswith("2.")


def _compile_simulator(compiler, backend, folder):
    library = folder / "libsimulated_gpu.so"
    flags = ["-shared", "-fPIC", "-pthread", "-O2", f"-DCUDA_MAJOR={SIMULATED_CUDA[backend]}"]
    if (
        backend == "torch"
    ):  # It opens the driver by this name. MXNet is linked to the driver's stub.
        flags.append("-Wl,-soname,libcuda.so.1")
    support.run(compiler, *flags, *sorted(TESTS.glob("simulated_gpu/*.c")), "-o", library)
    return library


def _joined(*paths):
    return os.pathsep.join(str(path) for path in paths if path)

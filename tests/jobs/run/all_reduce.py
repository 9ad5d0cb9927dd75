"""A distributed loop in which rank 1 is slow. Usage: all_reduce.py torch|paddle|PATH_OF_LIBMPI"""

import ctypes
import os
import sys
import time

import xprof_tags


def train(rank, all_reduce):
    prof = xprof_tags.Profiler()
    for _ in prof.steps(range(14)):
        with prof.range("forward"):
            time.sleep(0.002 + 0.05 * rank)
        with prof.range("backward"):
            all_reduce()


def with_torch():
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")
    train(distributed.get_rank(), lambda: distributed.all_reduce(torch.ones(9)))
    distributed.destroy_process_group()


def with_paddle():
    import paddle
    from paddle import distributed

    distributed.init_parallel_env()
    train(distributed.get_rank(), lambda: distributed.all_reduce(paddle.ones([9])))


def with_mpich(library):
    world, integer, add = 0x44000000, 0x4C000405, 0x58000003  # MPICH's handles, from its mpi.h
    os.fstat(int(os.environ["PMI_FD"]))  # MPI_Init reaches mpirun through this descriptor.
    mpi = ctypes.CDLL(library)
    mpi.MPI_Init(None, None)
    rank, one, total = ctypes.c_int(), ctypes.c_int(1), ctypes.c_int()
    mpi.MPI_Comm_rank(world, ctypes.byref(rank))

    def all_reduce():
        mpi.MPI_Allreduce(ctypes.byref(one), ctypes.byref(total), 1, integer, add, world)
        assert total.value == 2

    train(rank.value, all_reduce)
    mpi.MPI_Finalize()


if sys.argv[1] == "torch":
    with_torch()
elif sys.argv[1] == "paddle":
    with_paddle()
else:
    with_mpich(sys.argv[1])

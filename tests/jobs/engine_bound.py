"""A loop on MXNet's engine, whose work is a sleep. Usage: engine_bound.py LOADER_MS logs|free

Each step queues 30 ms of work. With `logs`, it first waits for the result of the step before.
"""

import sys
import time

import mxnet

from xprof_tags import Profiler


class Sleep(mxnet.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        time.sleep(0.03)


@mxnet.operator.register("sleep")
class SleepProperties(mxnet.operator.CustomOpProp):
    def create_operator(self, context, shapes, types):
        return Sleep()


result = mxnet.nd.Custom(mxnet.nd.ones(1), op_type="sleep")
with Profiler(enabled=True) as prof:
    for step in range(30):
        prof.profile_setup(step)
        with prof.range("data"):
            time.sleep(int(sys.argv[1]) / 1000)
        if sys.argv[2] == "logs":
            with prof.range("log"):
                result.wait_to_read()
        with prof.range("forward"):
            result = mxnet.nd.Custom(result, op_type="sleep")
mxnet.nd.waitall()

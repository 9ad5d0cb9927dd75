"""Exits with 0 if a framework sees a GPU. Usage: FRAMEWORK"""

import importlib
import sys

CHECKS = {
    "torch": lambda torch: torch.cuda.is_available(),
    "paddle": lambda paddle: paddle.device.cuda.device_count(),
    "mxnet": lambda mxnet: mxnet.context.num_gpus(),
}

name = sys.argv[1]
sys.exit(0 if CHECKS[name](importlib.import_module(name)) else 1)

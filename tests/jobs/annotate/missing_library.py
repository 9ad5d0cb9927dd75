"""Imports one integration while every training library is hidden. Usage: INTEGRATION"""

import importlib
import sys

LIBRARIES = "ignite lightning pytorch_lightning transformers torch paddle mxnet monai"

sys.modules.update(dict.fromkeys(LIBRARIES.split()))
importlib.import_module("xprof_tags.integrations")
importlib.import_module("xprof_tags.compat.monai")
print("so far so good")
importlib.import_module(f"xprof_tags.integrations.{sys.argv[1]}")

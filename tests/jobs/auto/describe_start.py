"""Prints what the start-up of this Python has left behind."""

import json
import sys

facts = {
    "imported": [
        name for name in ("xprof_tags", "torch", "paddle", "mxnet") if name in sys.modules
    ],
    "sitecustomize": getattr(sys.modules.get("sitecustomize"), "OWNER", None),
    "on_path": any(entry.endswith("startup") for entry in sys.path),
}
print(json.dumps(facts))

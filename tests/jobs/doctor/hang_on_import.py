"""A framework that never finishes its import."""

import threading

threading.Event().wait()

"""Callbacks that give popular trainers the step window and the same phase names, in one line.

These modules use only the public API, so they also show how to integrate another trainer.
"""

"""One line that gives a trainer the step window and the shared phase names.

These modules use the public API alone, so they also serve as models for other trainers.
"""

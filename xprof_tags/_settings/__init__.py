"""The settings, and finding backends by name."""

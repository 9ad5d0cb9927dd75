"""Stands in for a user's script that has the name of a standard module."""

raise SystemExit("it must not be run")

"""Puts ranges around the calls of functions, objects and layers."""

"""Hands out the ranges that suit the current window."""

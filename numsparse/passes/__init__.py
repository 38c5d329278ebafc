"""Passes: each takes a `Module` to one that gives the same results."""

"""Rewrites of a typed `Program` that need no costs."""

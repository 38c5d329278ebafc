"""Compiling with Numba: the disk cache, loop bodies and their entries, and primitives."""

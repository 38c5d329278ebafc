"""Compiling with Numba: the disk cache, loop bodies and their entries, and the use of its private names."""

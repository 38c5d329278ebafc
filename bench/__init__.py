"""Benchmarks: `report` measures the list in `cases`, and writes the figures into the manual."""

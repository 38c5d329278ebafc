"""What generated code runs on: memory, checks, assembly, threads and compiled helpers."""

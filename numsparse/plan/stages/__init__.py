"""The decisions that follow the loop order: threads, assembly, unrolling, checks and fusion."""

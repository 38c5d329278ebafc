"""What generated loops call: searches, SIMD lanes, workspaces and stand-ins for ufuncs."""

"""Index notation and its meaning: expressions, dtypes, sizes, presence, and the reference interpreter."""

"""The cost model, and the search for how to write each definition and order its loops."""

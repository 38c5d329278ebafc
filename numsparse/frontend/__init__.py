"""Front end: from a Python function, or a pickle, to a `Program`."""

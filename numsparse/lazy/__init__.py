"""`jit`: a plain SciPy function records its operations, and kernels compute them when a value is needed."""

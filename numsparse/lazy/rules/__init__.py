"""The operations of NumPy and SciPy in index notation. Importing a module here enters its rules in the tables."""

from numsparse.lazy.rules import elementwise, indexing, products, reductions, structure  # noqa: F401

"""The operations of NumPy and SciPy in index notation. Importing a module here enters its rules in the tables."""

from numsparse.lazy.rules import (  # noqa: F401
    elementwise,
    indexing,
    products,
    reductions,
    renumbering,
    stacking,
    structure,
    sweeps,
)  # fmt: skip

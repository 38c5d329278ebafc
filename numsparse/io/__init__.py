"""Matrix Market and FROSTT files."""

from numsparse.io.reading import read
from numsparse.io.writing import write

__all__ = ["read", "write"]

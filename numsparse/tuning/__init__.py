"""Comparing a kernel's variants, and keeping the fastest."""

from numsparse.tuning.comparing import compare
from numsparse.tuning.comparison import Comparison
from numsparse.tuning.tuner import tune

__all__ = ["Comparison", "compare", "tune"]

"""Python source for Numba. Every spelling that is particular to Numba is here."""

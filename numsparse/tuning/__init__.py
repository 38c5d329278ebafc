"""Comparing a kernel's variants, and keeping the fastest."""

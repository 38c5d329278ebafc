"""Tensors, checking, and adapters for other libraries."""

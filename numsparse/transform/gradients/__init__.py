"""Reverse-mode differentiation, from one traced program to another."""

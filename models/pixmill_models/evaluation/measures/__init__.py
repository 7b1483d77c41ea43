"""Measures of quality, all as fractions."""

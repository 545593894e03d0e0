"""Measurements of speed. Each module has `measure()`, which returns the rows of one table."""

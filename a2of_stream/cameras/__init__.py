"""A driver for each kind of camera."""

"""New frames in the caller's own process."""

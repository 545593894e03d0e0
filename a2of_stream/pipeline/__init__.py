"""The loop from packets to sinks, and its live and replay policies."""

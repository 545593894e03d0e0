"""The wire protocol, its two ends, and file sinks."""

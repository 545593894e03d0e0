"""The ZeroMQ protocol and its two ends."""

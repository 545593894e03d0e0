"""From cameras to a stream, as it happens."""

"""Our own format, which `record` writes."""

"""Producer processes, shared-memory rings and the supervisor."""

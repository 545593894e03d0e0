"""One clock for frames and events: triggers, offset and drift."""

"""The device ring buffer and the event tensor."""

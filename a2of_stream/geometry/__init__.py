"""The map between the event sensor's pixels and the frame camera's."""

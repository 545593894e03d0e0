"""A live high-speed camera made from an ordinary camera and an event camera."""

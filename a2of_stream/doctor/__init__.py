"""Checks of a machine, a rig or a recording. Each finding says what to do."""

"""The shipped configurations, which the package holds as `a2of_stream.presets`."""

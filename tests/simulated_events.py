from a2of_stream.records import join_events
from a2of_stream.sources.event_sensor import EventSensor


def simulate_events(frames, times_us, traits=None, seed=0):
    """All the events between the first and the last of some (H, W) frames of brightness from 0 to 1."""
    sensor = EventSensor(traits, seed)
    return join_events([sensor.see(frame, t_us) for frame, t_us in zip(frames, times_us, strict=True)])

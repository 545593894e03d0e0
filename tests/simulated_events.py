from a2of_stream.cameras.simulated.event_sensor import EventSensor
from a2of_stream.packets import join_events


def simulate_events(frames, times_us, traits=None, seed=0):
    """All the events between the first and the last of some (H, W) frames of brightness from 0 to 1."""
    sensor = EventSensor(traits, seed)
    return join_events([sensor.see(frame, t_us) for frame, t_us in zip(frames, times_us, strict=True)])

"""Finding the map between a frame camera and an event sensor, from changes that both have seen."""
